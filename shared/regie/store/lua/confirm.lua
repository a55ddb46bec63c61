-- Answers a paused run's pending calls, once, and puts it back in the queue.
-- arg: store.runs.Confirmation. Returns {after}, the event at which that pause ended, or {refusal}.

local run = find_run(arg.run)
if not run then return refuse('run_not_found') end
local refusal = arg.viewer and not is_viewing(arg.viewer) and over_streams(run)
if refusal then return refusal end

-- The gateway checked the decisions against the pause that it saw. Any other can only have been answered before.
local receipt = 'answer ' .. arg.digest
if run.status == 'waiting' and run.seq == arg.seq and run.pending_json == arg.pending_json then
  for _, decision in ipairs(arg.decisions) do
    add_entry(run, decision.entry_json)
    record_decision(run, decision.id, decision.approve, arg)
  end
  update(run, {[receipt] = run.seq, background = run.background or not arg.viewer})
  move(run, 'queued')
  enqueue(run)
  note(run, 'confirmed', arg.key)
elseif not run[receipt] then
  return refuse(run.decisions_json and 'already_answered' or 'run_not_waiting')
end

if arg.viewer then join(run, arg.viewer) end
return {after = tonumber(run[receipt])}
