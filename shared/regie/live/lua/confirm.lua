-- Answers a paused run's pending calls, once, and puts it back in the queue.
-- Takes: a `live.runs.Confirmation`. Returns: {run = id} or {refusal}.

local base = require('base')
local family = require('family')
local limits = require('limits')
local metrics = require('metrics')
local moves = require('moves')
local record = require('record')
local viewers = require('viewers')

return function(confirmation)
  local run, viewer = record.find(confirmation.run), confirmation.viewer
  if run and viewer and viewers.has(viewer) then return {run = run.id} end -- Only the reply was lost.
  if not run or run.seq ~= confirmation.seq or run.pending_json ~= confirmation.pending_json then
    return base.refuse('run_not_waiting')
  end
  local refusal = viewer and limits.over_streams(run)
  if refusal then return refusal end

  for _, ruling in ipairs(confirmation.rulings) do moves.decide(run, ruling.run, ruling.entry_json, ruling.decision) end
  run.detached = confirmation.detached or not viewer or nil
  family.resume(run)
  metrics.note(run, 'confirmed', confirmation.rulings[1].decision.key)
  if viewer then viewers.join(run, viewer) end
  return {run = run.id}
end
