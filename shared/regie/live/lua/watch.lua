-- Adds a viewer to a run, unless it has seen all that there is to see or would be one too many.
-- Takes: run, viewer, and `after`, the last event that it has. Returns: {status}, {seen = true} or {refusal}.
-- Keys: log

local base = require('base')
local limits = require('limits')
local record = require('record')
local viewers = require('viewers')

return function(arg)
  local run = record.find(arg.run)
  if not run then return base.refuse('events_expired') end
  if arg.after > run.seq then return base.refuse('event_not_found') end
  local is_at_rest = record.has_ended(run) or (run.status == 'waiting' and not arg.viewer.rides)
  if arg.after == run.seq and is_at_rest then return {seen = true} end
  if redis.call('EXISTS', base.key('log', run.id)) == 0 then return base.refuse('events_expired') end
  local refusal = not arg.viewer.rides and not viewers.has(arg.viewer) and limits.over_streams(run)
  if refusal then return refusal end
  viewers.join(run, arg.viewer)
  return {status = run.status}
end
