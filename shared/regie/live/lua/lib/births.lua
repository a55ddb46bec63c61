-- Brings a run into being: one that was admitted, a sub-agent's, or that of a steering message which came too late.
-- Keys: thread

local base = require('base')
local clock = require('clock')
local limits = require('limits')
local log = require('log')
local metrics = require('metrics')
local outbox = require('outbox')
local record = require('record')

local births = {}

-- `new` is a `live.records.NewRun`. Returns the run, which is neither in a line nor in the queue yet.
function births.create(new, viewer)
  local run = new.run
  -- A thread's history is in the order of creation, which has to hold even if the clock goes back.
  local last_us = run.thread and tonumber(redis.call('HGET', base.key('thread', run.thread), 'last_us')) or 0
  run.created_us = math.max(clock.now_us, last_us + 1, (new.after_us or 0) + 1)
  run.status, run.seq, run.writes = nil, 0, 0
  record.create(run)
  limits.set_status(run, 'queued')
  record.add_entry(run, new.question_json)
  outbox.bill(run, clock.today, {runs = 1})
  if viewer then require('viewers').join(run, viewer) end
  log.append(run, {new.first_event})
  if run.thread then log.nudge_thread(run.thread) end
  metrics.note(run, 'queued')
  base.spend(150, #new.question_json)
  return run
end

return births
