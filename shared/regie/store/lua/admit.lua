-- Accepts a run or refuses it, whole: idempotency, the thread, limits, the record, the first viewer, the job.
-- arg: store.runs.Admission. Returns {run = id} or {refusal}; the id is another run's for a repeated key.
-- A large question would hold up Redis on its way through Lua, so the caller leaves it out. If the run would be
-- accepted the id is empty, and the caller puts the question at KEY.input and asks again.

local IDEMPOTENCY_WINDOW = DAY
local run = arg.run
local thread, line = key(KEY.thread, run.history), key(KEY.line, run.history)
local input = key(KEY.input, run.id)

local function earlier_run()
  local earlier = arg.idempotency_key and call('GET', key(KEY.idempotency, arg.idempotency_key))
  if not earlier then return nil end
  local id, request = string.match(earlier, '(%S+) (%S+)')
  return request == arg.request_digest and {run = id} or refuse('idempotency_key_reused')
end

local function thread_objects()
  if not run.thread_id then return nil end
  local agent = call('HGET', thread, 'agent')
  if agent and agent ~= run.agent then return refuse('thread_has_other_agent') end
  if run.rewind_to and not call('ZSCORE', key(KEY.thread_runs, run.history), run.rewind_to) then
    return refuse('rewind_target_not_found')
  end
  if arg.if_busy == 'reject' and call('EXISTS', line) == 1 then return refuse('thread_busy') end
end

local function over_rate(payer)
  local name, recent = payer.prefix .. 'runs_per_minute', key(KEY.recent, payer.scope)
  call('ZREMRANGEBYSCORE', recent, '-inf', int(NOW - MINUTE))
  local excess = call('ZCARD', recent) - limit_of(run.tenant, name)
  if excess < 0 then return nil end
  return over(name, (call('ZRANGE', recent, excess, excess, 'WITHSCORES')[2] or NOW) + MINUTE - NOW)
end

-- How many of the payer's queued runs could start at once, going by all that would hold this one back.
local function startable(payer)
  local room = math.min(free_slots(run), running_room(run.tenant, key(SCOPE.tenant, run.tenant), ''))
  if run.user then
    local user = key(SCOPE.owner, run.owner)
    local own = running_room(run.tenant, user, 'user_')
    if payer.scope == user or how_many(user, 'queued') >= own then room = math.min(room, own) end
  end
  local first = arg.if_busy == 'enqueue' and call('LINDEX', line, 0)
  local ahead = first and find_run(first).status
  return math.min(room, ahead == 'running' and 0 or ahead == 'queued' and 1 or room)
end

-- Runs that a worker is about to take do not count as queued, so the outcome does not hang on its speed.
local function over_queue(payer)
  local limit = limit_of(run.tenant, payer.prefix .. 'max_queued')
  local excess = how_many(payer.scope, 'queued') - limit
  if excess < 0 or excess < startable(payer) then return nil end
  local is_full = limit == 0 and excess >= running_room(run.tenant, payer.scope, payer.prefix)
  return over(payer.prefix .. (is_full and 'max_running' or 'max_queued'), 1000)
end

local function over_limits()
  for _, payer in ipairs(payers_of(run)) do
    local refusal = over_rate(payer) or over_queue(payer)
    if refusal then return refusal end
  end
  return arg.viewer and over_streams(run) or over_budget(run, arg.least_reservation)
end

-- A message sent after a pause denies the calls that its sender could have denied.
local function overrule(waiting)
  local left = {}
  for _, held in ipairs(cjson.decode(waiting.pending_json)) do
    if held.backend and not arg.backend then
      left[#left + 1] = held
    else
      local reason = 'The user sent a new message instead.'
      add_entry(waiting, cjson.encode({kind = 'decided', run = waiting.id, id = held.id, approve = false, reason = reason}))
      record_decision(waiting, held.id, false, run)
    end
  end
  if left[1] then update(waiting, {pending_json = cjson.encode(left)}) else cancel(waiting) end
end

local function enter_thread()
  if call('EXISTS', thread) == 0 then
    call('HSET', thread, 'id', run.thread_id, 'agent', run.agent, 'owner', run.owner, 'title', arg.title, 'created_us', int(NOW_US))
  end
  touch_thread(run)
  call('ZADD', key(KEY.thread_runs, run.history), int(NOW_US), run.id)
  local first = call('LINDEX', line, 0)
  if arg.if_busy == 'interrupt' then
    local ahead = call('LRANGE', line, 0, -1)
    for i = #ahead, 1, -1 do cancel(find_run(ahead[i])) end
  elseif first and find_run(first).status == 'waiting' then
    overrule(find_run(first))
  end
  if call('RPUSH', line, run.id) == 1 then enqueue(run) end
end

if find_run(run.id) then return {run = run.id} end
local answer = earlier_run() or thread_objects() or over_limits()
if answer then
  call('UNLINK', input)
  return answer
end
if arg.question_json then
  call('RPUSH', input, arg.question_json)
elseif call('PERSIST', input) == 0 then
  return {run = ''}
end

run.status, run.created_us, run.seq, run.writes = 'queued', NOW_US, 0, 0
run.short_question = arg.question_json and true
update(run, run)
found[run.id] = run
for _, scope in ipairs(scopes_of(run)) do
  call('ZADD', key(KEY.runs, scope), int(NOW_US), run.id)
  call('ZADD', key(KEY.runs, scope, 'queued'), int(NOW_US), run.id)
end
for _, payer in ipairs(payers_of(run)) do
  call('ZADD', key(KEY.recent, payer.scope), int(NOW), run.id)
  call('PEXPIRE', key(KEY.recent, payer.scope), MINUTE)
end
if run.user then call('HSET', key(KEY.user_names, run.tenant), run.owner, run.user) end
if arg.idempotency_key then
  call('SET', key(KEY.idempotency, arg.idempotency_key), run.id .. ' ' .. arg.request_digest, 'PX', int(IDEMPOTENCY_WINDOW))
end
report(run, TODAY, {runs = 1})
if arg.viewer then join(run, arg.viewer) end
append(run, {arg.first_event})
note(run, 'queued')
if run.thread_id then enter_thread() else enqueue(run) end
return {run = run.id}
