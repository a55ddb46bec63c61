-- Takes in a run from an older format, whose log and text have been moved to their new keys. Its viewers and its
-- worker are gone. Runs of one thread come oldest first.
-- Takes: run, entries (JSON), timeline (JSON). Returns: true.
-- Keys: timeline

local base = require('base')
local clock = require('clock')
local ledger = require('ledger')
local limits = require('limits')
local outbox = require('outbox')
local queue = require('queue')
local record = require('record')
local settings = require('settings')
local threads = require('threads')
local turn = require('turn')

local function go_on(run)
  if run.turn_json then
    local opening = cjson.decode(run.turn_json)
    ledger.book(run, opening.day, opening.reservation, 0)
    turn.close(run, {reset = 'takeover'})
  end
  local status = run.status == 'waiting' and 'waiting' or 'queued'
  run.status = nil
  limits.set_status(run, status)
  if run.thread and run.started then threads.enter_history(run) end
  local is_first = not run.thread or threads.join_line(run)
  -- The client of an interactive run has as long to come back as the run would have waited for a worker.
  if status == 'queued' and not run.background then run.cancel_at = clock.now + settings.queue_timeout end
  if status == 'queued' and is_first then queue.enqueue(run) else record.set_alarm(run) end
end

return function(arg)
  local run = arg.run
  if record.find(run.id) then return true end
  run.seq, run.writes = run.seq or 0, run.writes or 0
  record.create(run)
  outbox.add(run)
  if record.has_ended(run) then return true end
  for _, entry_json in ipairs(arg.entries) do record.add_entry(run, entry_json) end
  for _, milestone in ipairs(arg.timeline) do redis.call('RPUSH', base.key('timeline', run.id), milestone) end
  go_on(run)
  return true
end
