-- Notes that deferred model calls are with the provider or, if they are `answered`, queues their runs again.
-- Takes: `calls`, a list of {run, call}, and `answered`. Returns: how many of them it had the time to look at.
-- Keys: unsent

local base = require('base')
local moves = require('moves')
local queue = require('queue')
local record = require('record')

local function advance(run, answered)
  redis.call('ZREM', base.key('unsent', run.agent), run.id)
  run.sent = true
  if not answered then return end
  run.away = nil
  moves.to(run, 'queued')
  queue.enqueue(run)
end

return function(arg)
  local seen = 0
  while arg.calls[seen + 1] and base.has_time() do
    seen = seen + 1
    local run = record.find(arg.calls[seen][1])
    if run and run.away and run.deferred == arg.calls[seen][2] then advance(run, arg.answered) end
  end
  return seen
end
