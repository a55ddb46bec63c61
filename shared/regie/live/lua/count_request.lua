-- Counts a request in its user's minute, which begins with the first. It is a script because a full Redis refuses
-- a plain INCR. A repeat after a lost reply counts twice, which only makes the limit that much stricter.
-- Takes: owner, kind. Returns: the count, and the milliseconds left of the minute.
-- Keys: requests

local base = require('base')
local clock = require('clock')
local call, key = redis.call, base.key

return function(arg)
  local counter = key('requests', arg.owner, arg.kind)
  local count = call('INCR', counter)
  if count == 1 then call('PEXPIRE', counter, clock.MINUTE) end
  return {count, call('PTTL', counter)}
end
