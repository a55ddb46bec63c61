-- Adds a viewer to a run, unless it has seen all that there is to see or would be one too many.
-- arg: run, viewer, after (the last event that it has). Returns {status}, {seen = true} or {refusal}.

local run = find_run(arg.run)
if not run then return refuse('run_not_found') end
if arg.after > run.seq then return refuse('event_not_found') end
if arg.after == run.seq and (has_ended(run) or run.status == 'waiting') then return {seen = true} end
if call('EXISTS', key(KEY.log, run.id)) == 0 then return refuse('events_expired') end
local refusal = not is_viewing(arg.viewer) and over_streams(run)
if refusal then return refusal end
join(run, arg.viewer)
return {status = run.status}
