-- Extends the leases that a worker still has.
-- Takes: `held`, a list of {run, lease}, and `lease_ms`. Returns: those that it has lost.
-- Keys: leases, run

local base = require('base')
local clock = require('clock')
local call, key = redis.call, base.key

return function(arg)
  local lost, lapses = {}, base.int(clock.now + arg.lease_ms)
  for _, held in ipairs(arg.held) do
    if call('HGET', key('run', held[1]), 'lease') == held[2] then
      call('ZADD', key('leases'), lapses, held[1])
    else
      lost[#lost + 1] = held
    end
  end
  return lost
end
