-- Every move of a run from one status to the next, with all that goes with it.

-- Gives up whatever the present status holds.
local function move(run, status)
  if run.priority then dequeue(run) end
  if run.lease then
    if not run.leaving then send(run.worker, run.id .. ' ' .. run.lease) end
    call('ZREM', KEY.leases, run.id)
    update(run, {lease = false, worker = false, verdict = false, claimed = false, ran = (run.ran or 0) + NOW - run.claimed})
    if call('EXISTS', key(KEY.backlog, run.agent)) == 1 then wake(run.agent) end
  end
  if run.status == 'waiting' then
    -- Without the pause's `done`, a replay runs through it.
    call('XDEL', key(KEY.log, run.id), int(run.seq))
    update(run, {pending_json = false, stop_reason = false})
  end
  if status ~= 'running' then call('DEL', key(KEY.job, run.id), key(KEY.tries, run.id)) end
  transition(run, status)
  unpark_next(run)
end

local function emit_done(run)
  emit(run, 'done', {status = run.status, stop_reason = run.stop_reason or cjson.null, usage = usage_of(run, run.estimated)})
end

local function start(run, worker, lease)
  observe('queue_wait', run.agent, NOW - run.enqueued)
  move(run, 'running')
  if not run.started then enter_history(run) end
  call('ZADD', KEY.leases, int(NOW + CONFIG.lease_seconds), run.id)
  set_alarm(run, {
    worker = worker, lease = lease, claimed = NOW, started = run.started or NOW,
    deadline = NOW + CONFIG.run_timeout - (run.ran or 0),
  })
  note(run, 'started', worker)
end

local function requeue(run, why, wait_until)
  if run.turn_json then close_turn(run, {reset = why}) end
  move(run, 'queued')
  enqueue(run, run.suspect and 'suspect' or not run.background and 'displaced' or nil, wait_until)
  count('requeues', run.agent, why)
  note(run, why)
end

local function pause(run, pending_json)
  move(run, 'waiting')
  set_alarm(run, {
    pending_json = pending_json, stop_reason = 'tool_use', cancel_at = false, deadline = NOW + CONFIG.confirm_timeout,
  })
  emit_done(run)
  note(run, 'waiting')
end

-- Records who answered a pending call. `by` has the key and the user.
local function record_decision(run, id, approve, by)
  local decisions = cjson.decode(run.decisions_json or '[]')
  decisions[#decisions + 1] = {id = id, approve = approve, at = NOW, key = by.key, user = by.user}
  update(run, {decisions_json = cjson.encode(decisions)})
end

-- The one way out: the bill, `done`, the clean-up, and the thread's next run.
-- `ending` has the status, and may have stop_reason, output_json, and error with a detail for its message.
local function finish(run, ending)
  if run.turn_json then close_turn(run, {}) end
  move(run, ending.status)
  set_alarm(run, {
    ended = NOW, stop_reason = ending.stop_reason, error = ending.error, output_json = ending.output_json,
    deadline = NOW + CONFIG.run_retention,
    cancel_at = false, hold_until = false, wait_until = false, brief_json = false, rewind_to = false,
    short_question = false, answering = false, enqueued = false, ran = false, grace = false,
  })
  if ending.error then
    emit(run, 'error', {reason = ending.error, message = REASONS[ending.error] .. (ending.detail or '')})
  end
  emit_done(run)
  call('PEXPIRE', key(KEY.log, run.id), int(CONFIG.log_retention))
  call('UNLINK', key(KEY.input, run.id))
  if run.thread_id then leave_line(run) else call('UNLINK', key(KEY.history, run.history)) end
  local why = ending.error or ending.stop_reason or ''
  count('runs', run.agent, run.status, why)
  observe('duration', run.agent, NOW - run.created_us / 1000)
  note(run, run.status, why)
end

local function cancel(run, stop_reason)
  if not has_ended(run) then finish(run, {status = 'cancelled', stop_reason = stop_reason or 'cancelled'}) end
end

local function fail(run, reason)
  finish(run, {status = 'failed', error = reason})
end

local function erase_run(run)
  cancel(run)
  for _, scope in ipairs(scopes_of(run)) do
    call('ZREM', key(KEY.runs, scope), run.id)
    call('ZREM', key(KEY.runs, scope, run.status), run.id)
  end
  call('ZREM', KEY.alarms, run.id)
  call('UNLINK', key(KEY.run, run.id), key(KEY.log, run.id), key(KEY.text, run.id), key(KEY.timeline, run.id))
  found[run.id] = nil
end

-- Erases up to `allowance` of a thread's runs, newest first so that none is started, and then the thread.
-- Returns the allowance that is left: 0 means that there may be more to do.
local function erase_thread(thread, allowance)
  local runs = key(KEY.thread_runs, thread)
  for _, id in ipairs(call('ZREVRANGE', runs, 0, allowance - 1)) do
    local run = find_run(id)
    if run then erase_run(run) end
    call('ZREM', runs, id)
    allowance = allowance - 1
  end
  if call('EXISTS', runs) == 1 then return 0 end
  call('ZREM', key(KEY.threads, SCOPE.owner, call('HGET', key(KEY.thread, thread), 'owner') or ''), thread)
  call('ZREM', key(KEY.threads, SCOPE.fleet), thread)
  call('UNLINK', key(KEY.thread, thread), key(KEY.history, thread), key(KEY.offsets, thread))
  return allowance
end
