-- Finds the run that kills its workers. A crash counts against the phase that each run was in: its 'start', a 'model'
-- call or its 'tools'. The worker's `queue/quarantine.py` tries suspects in ever smaller groups, and clears a phase
-- once the run has come through it. Only a run that crashes twice while on trial alone is guilty.

local clock = require('clock')
local record = require('record')
local settings = require('settings')

local crashes = {}

local GUILTY = 2

local function change(run, phase, action)
  local all = cjson.decode(run.crashes_json or '{}')
  all[phase] = action(all[phase] or {count = 0, alone = 0})
  run.crashes_json = next(all) and cjson.encode(all) or nil
  return all[phase]
end

-- Counts the death of the run's worker, in a `live.records.Crashes`. Returns whether the run is guilty.
function crashes.blame(run)
  if run.phase == 'confined' then return false end
  return change(run, run.phase or 'start', function(so_far)
    so_far.count, so_far.crowd = so_far.count + 1, run.trial or so_far.crowd
    so_far.alone = so_far.alone + (run.trial == 1 and 1 or 0)
    return so_far
  end).alone >= GUILTY
end

function crashes.clear(run, step)
  change(run, step.phase, function() return nil end)
  run.trial = nil
end

-- Stops the clock of a run that waits for its trial.
function crashes.confine(run)
  run.phase, run.trial = 'confined', nil
  run.ran, run.claimed = (run.ran or 0) + clock.now - run.claimed, nil
  run.deadline = clock.now + settings.background_queue_timeout
  record.set_alarm(run)
end

function crashes.begin_trial(run, step)
  run.phase, run.trial = step.phase, step.crowd
  run.claimed, run.deadline = clock.now, clock.now + settings.run_timeout - run.ran
  record.set_alarm(run)
end

return crashes
