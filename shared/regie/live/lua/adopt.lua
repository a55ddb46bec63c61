-- Takes in runs from an older format. Their viewers and their workers are gone. Runs of one thread come oldest first,
-- and the log and text of one that has not ended are at their new keys already.
-- Takes: a list of `store.migrate.adopt.Adoption`. Returns: true.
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

-- Bills the model call that the worker was in, up to the end of its lease: the time since then cost nothing.
local function close_turn(run, lease_lapsed)
  local opening = cjson.decode(run.turn_json)
  opening.at = opening.at + clock.now - lease_lapsed
  run.turn_json = cjson.encode(opening)
  ledger.book(run, opening.day, opening.reservation, 0)
  turn.close(run, {reset = 'takeover'})
end

local function go_on(run)
  local status = run.status == 'waiting' and 'waiting' or 'queued'
  run.status = nil
  limits.set_status(run, status)
  if run.thread and run.started then threads.mark_unarchived(run) end
  local is_first = not run.thread or threads.join_line(run)
  -- The client of an interactive run has as long to come back as the run would have waited for a worker.
  if status == 'queued' and not run.background then run.cancel_at = clock.now + settings.queue_timeout end
  if status == 'queued' and is_first then queue.enqueue(run) else record.set_alarm(run) end
end

local function adopt(adoption)
  local run = adoption.run
  run.seq, run.writes = run.seq or 0, run.writes or 0
  record.create(run)
  outbox.add(run)
  if record.has_ended(run) then return end
  for _, entry_json in ipairs(adoption.entries) do record.add_entry(run, entry_json) end
  for _, milestone in ipairs(adoption.timeline) do redis.call('RPUSH', base.key('timeline', run.id), milestone) end
  if run.turn_json then close_turn(run, adoption.lease_lapsed) end
  go_on(run)
end

return function(adoptions)
  for _, adoption in ipairs(adoptions) do
    if not record.find(adoption.run.id) then adopt(adoption) end
  end
  return true
end
