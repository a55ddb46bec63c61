-- Finds the run that kills its workers. A crash counts against each of a run's charges, which say what it was doing:
-- 'start', 'model', or 'tool:<name>' for each tool. The worker's `queue/quarantine.py` tries suspects in ever smaller
-- groups, and clears a charge once the run has come through it. Only a run that crashes twice alone is guilty.

local clock = require('clock')
local record = require('record')
local settings = require('settings')

local crashes = {}

local GUILTY = 2

local function change(run, charges, action)
  local all = cjson.decode(run.crashes_json or '{}')
  for charge in string.gmatch(charges, '%S+') do all[charge] = action(all[charge] or {count = 0, alone = 0}) end
  run.crashes_json = next(all) and cjson.encode(all) or nil
end

-- Counts the death of the run's worker, in `live.records.Crashes`. Returns whether the run is guilty.
function crashes.blame(run)
  local is_guilty = false
  change(run, run.charges or 'start', function(so_far)
    so_far.count, so_far.crowd = so_far.count + 1, run.trial or so_far.crowd
    so_far.alone = so_far.alone + (run.trial == 1 and 1 or 0)
    is_guilty = is_guilty or so_far.alone >= GUILTY
    return so_far
  end)
  return is_guilty
end

function crashes.clear(run, step)
  change(run, step.charges, function() return nil end)
  run.trial = nil
end

-- Stops the clock of a run that waits for its trial.
function crashes.confine(run)
  run.charges, run.trial = '', nil
  run.ran, run.claimed = (run.ran or 0) + clock.now - run.claimed, nil
  run.deadline = clock.now + settings.background_queue_timeout
  record.set_alarm(run)
end

function crashes.begin_trial(run, step)
  run.charges, run.trial = step.charges, step.crowd
  run.claimed, run.deadline = clock.now, clock.now + settings.run_timeout - run.ran
  record.set_alarm(run)
end

return crashes
