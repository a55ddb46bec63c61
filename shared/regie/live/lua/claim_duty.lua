-- Picks one process for a background duty, at most once in `every_ms`. It is a script because a full Redis
-- refuses a plain SET, and that is when the archiver is needed most.
-- Takes: name, every_ms. Returns: whether the caller is the one.
-- Keys: duty

local base = require('base')

return function(arg)
  return redis.call('SET', base.key('duty', arg.name), '', 'NX', 'PX', base.int(arg.every_ms)) ~= false
end
