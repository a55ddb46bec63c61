-- Every move of a run from one status to the next, with all that goes with it.
-- Keys: entries, leases, log

local base = require('base')
local budgets = require('budgets')
local clock = require('clock')
local lanes = require('lanes')
local ledger = require('ledger')
local limits = require('limits')
local log = require('log')
local metrics = require('metrics')
local outbox = require('outbox')
local queue = require('queue')
local record = require('record')
local settings = require('settings')
local threads = require('threads')
local turn = require('turn')
local TRANSITIONS = require('python.transitions')
local call, int, key = redis.call, base.int, base.key

-- `writer` is the run whose own worker is making the move, and so need not be told of it.
local moves = {writer = nil}

local LONGEST_BATCH = 26 * 60 * clock.MINUTE
local OF_THE_LEASE = {'charges', 'claimed', 'lease', 'paced', 'trial', 'verdict', 'verdict_detail', 'worker'}

local function release_lease(run)
  if run ~= moves.writer then log.send(run.worker, run.id .. ' ' .. run.lease) end
  call('ZREM', key('leases'), run.id)
  run.ran = (run.ran or 0) + clock.now - (run.claimed or clock.now)
  for _, name in ipairs(OF_THE_LEASE) do run[name] = nil end
  if queue.has_backlog(run.agent) then lanes.wake(run.agent) end
end

-- Gives a run its next status, and gives up whatever the present one holds.
function moves.to(run, status)
  local is_allowed = TRANSITIONS[run.status][status] or (status == 'running' and (run.children or run.away))
  assert(is_allowed, 'a run cannot go from ' .. run.status .. ' to ' .. status)
  if run.priority then queue.dequeue(run) end
  if run.lease then release_lease(run) end
  if status ~= 'running' or run.children then budgets.revoke(run) end
  if run.status == 'waiting' then
    call('XDEL', key('log', run.id), int(run.seq)) -- Without the pause's `done`, a replay runs through it.
    run.pending_json, run.stop_reason = nil, nil
  end
  limits.set_status(run, status)
  outbox.add(run)
  queue.make_room(run)
  base.spend(120)
end

local function emit_done(run)
  local usage = ledger.usage(run, run.estimated)
  local stop_reason = run.stop_reason or cjson.null
  log.emit(run, 'done', {status = run.status, stop_reason = stop_reason, usage = usage, next_run_id = run.next_run})
end

-- `claim` is a `live.leases.Claim`.
function moves.start(run, claim)
  metrics.observe('queue_wait', run.agent, clock.now - run.enqueued)
  moves.to(run, 'running')
  if run.thread and not run.started then threads.mark_unarchived(run) end
  call('ZADD', key('leases'), int(clock.now + claim.lease_ms), run.id)
  run.worker, run.lease, run.claimed, run.started = claim.worker, claim.lease, clock.now, run.started or clock.now
  run.deadline = clock.now + settings.run_timeout - (run.ran or 0)
  record.set_alarm(run)
  metrics.note(run, 'started', claim.worker)
end

-- Takes a run off its worker. One that loses its worker goes first. One that has to wait is held in `places`, if any.
function moves.requeue(run, why, places)
  if run.deferred then turn.rewind(run, why) elseif run.turn_json then turn.close(run, {reset = why}) end
  moves.to(run, 'queued')
  local is_displaced = why == 'takeover' or why == 'handover'
  local wait_until = (run.background or run.detached) and not is_displaced and run.wait_until or nil
  queue.enqueue(run, is_displaced and not run.background and 'displaced' or nil, wait_until, places)
  log.nudge(run)
  metrics.count('requeues', run.agent, why)
  metrics.note(run, why)
end

-- Has a run wait for its children, or for a provider's batch, whose own deadlines come before its.
function moves.suspend(run)
  moves.to(run, 'running')
  run.deadline = clock.now + settings.background_queue_timeout + settings.confirm_timeout + LONGEST_BATCH
  record.set_alarm(run)
  log.nudge(run)
  metrics.note(run, run.away and 'deferred' or 'delegated')
end

function moves.pause(run, pending_json)
  moves.to(run, 'waiting')
  run.pending_json, run.stop_reason = pending_json, 'tool_use'
  run.cancel_at, run.approved, run.crashes_json = nil, nil, nil
  run.deadline = clock.now + settings.confirm_timeout * (run.parent and 2 or 1) -- The root's comes first.
  record.set_alarm(run)
  emit_done(run)
  outbox.pause(run)
  metrics.note(run, 'waiting')
  local parent = run.parent and record.find(run.parent)
  if parent and parent.children then require('family').settle(parent) end
end

local function note_decision(run, decision)
  local decisions = cjson.decode(run.decisions_json or '[]')
  decision.at = clock.now
  decisions[#decisions + 1] = decision
  run.decisions_json = cjson.encode(decisions)
  outbox.add(run)
end

-- Records the answer to a pending call of this run, or of its descendant `caller`: a history entry for the run that
-- made the call, and a `live.records.DecisionRecord` for both.
function moves.decide(run, caller, entry_json, decision)
  note_decision(run, decision)
  local maker = record.find(caller)
  if not maker then return end
  if maker ~= run then note_decision(maker, decision) end
  record.add_entry(maker, entry_json)
  maker.approved = maker.approved or decision.approve or nil
end

local OF_NO_USE_AFTER_THE_END = {
  'answering', 'approved', 'cancel_at', 'crashes_json', 'deadline', 'enqueued', 'grace', 'hold_until',
  'needs', 'ran', 'wait_until',
}

-- Ends a run: the bill, `done`, and the thread's next run. `ending` is a `live.steps.Finish`.
function moves.finish(run, ending)
  if run.turn_json then turn.close(run, {}) end
  if run.children then require('family').stop(run, ending.stop_reason) end
  if run.unscreened then call('UNLINK', key('entries', run.id)) end
  moves.to(run, ending.status)
  base.spend(80)
  run.ended = clock.now
  run.stop_reason, run.error, run.output_json = ending.stop_reason, ending.error, ending.output_json
  for _, name in ipairs(OF_NO_USE_AFTER_THE_END) do run[name] = nil end
  if not (run.tells_pause or run.tells_end) then run.brief_json = nil end
  record.set_alarm(run)
  if run.steered then require('steering').pass_on(run) end
  local message
  if ending.error then
    message = ending.message or require('python.reasons')[ending.error] .. (ending.detail or '')
    run.error_message = (ending.message or ending.detail) and message
    log.emit(run, 'error', {reason = ending.error, message = message})
  end
  emit_done(run)
  call('PEXPIRE', key('log', run.id), int(settings.log_retention))
  if run.thread then threads.leave_line(run) end
  if run.parent then require('family').report(run, ending, message) end
  local why = ending.error or ending.stop_reason or ''
  metrics.count('runs', run.agent, run.status, why)
  metrics.observe('duration', run.agent, clock.now - run.created_us / 1000)
  metrics.note(run, run.status, why)
end

-- Returns whether the run had not ended yet.
function moves.cancel(run, stop_reason)
  if record.has_ended(run) then return false end
  moves.finish(run, {status = 'cancelled', stop_reason = stop_reason or 'cancelled'})
  return true
end

function moves.fail(run, reason, detail)
  moves.finish(run, {status = 'failed', error = reason, detail = detail})
end

return moves
