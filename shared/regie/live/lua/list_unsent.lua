-- Lists an agent's deferred model calls that are not known to be with the provider, oldest first.
-- Takes: an agent, and how many to skip. Returns: a list of `live.deferred.Unsent`.
-- Keys: run, unsent

local base = require('base')
local call, key = redis.call, base.key

local AT_ONCE = 200

return function(arg)
  local found, unsent = {}, key('unsent', arg.agent)
  for _, id in ipairs(call('ZRANGE', unsent, arg.skip, arg.skip + AT_ONCE - 1)) do
    local deferred, turn_json = unpack(call('HMGET', key('run', id), 'deferred', 'turn_json'))
    if deferred then
      found[#found + 1] = {run = id, call = deferred, max_tokens = cjson.decode(turn_json).max_tokens}
    else
      call('ZREM', unsent, id)
    end
  end
  return found
end
