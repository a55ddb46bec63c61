-- Accepts a run or refuses it, whole: idempotency, the thread, limits, the record, the first viewer, the queue.
-- Takes: a `live.runs.Admission`. Returns: {run = id} or {refusal}; the id is another run's for a repeated key,
-- and for a message that steers it.
-- Keys: idempotency, recent, thread

local base = require('base')
local births = require('births')
local clock = require('clock')
local ledger = require('ledger')
local limits = require('limits')
local queue = require('queue')
local record = require('record')
local threads = require('threads')
local call, int, key, refuse = redis.call, base.int, base.key, base.refuse

local IDEMPOTENCY_WINDOW = clock.DAY

local function earlier_run(once)
  local earlier = once and call('GET', key('idempotency', once.key))
  if not earlier then return nil end
  local id, request = string.match(earlier, '(%S+) (%S+)')
  return request == once.request and {run = id} or refuse('idempotency_key_reused')
end

local function thread_refusal(run, if_busy)
  if not run.thread then return nil end
  local agent = call('HGET', key('thread', run.thread), 'agent')
  if agent and agent ~= run.agent then return refuse('thread_has_other_agent') end
  if if_busy == 'reject' and threads.first_in_line(run.thread) then return refuse('thread_busy') end
end

local function over_rate(payer)
  local name, limit = limits.named(payer, 'runs_per_minute')
  local recent = key('recent', payer.scope)
  call('ZREMRANGEBYSCORE', recent, '-inf', int(clock.now - clock.MINUTE))
  local excess = call('ZCARD', recent) - limit
  if excess < 0 then return nil end
  local oldest = call('ZRANGE', recent, excess, excess, 'WITHSCORES')[2] or clock.now
  return limits.exceeded(name, oldest + clock.MINUTE - clock.now)
end

-- How many of the payer's queued runs could start at once, going by all that would hold this one back.
local function startable(run, payer, if_busy)
  local room = math.min(queue.free_slots(run), limits.running_room(limits.tenant_payer(run.tenant)))
  local user = limits.user_payer(run)
  if user then
    local own = limits.running_room(user)
    if payer.scope == user.scope or limits.count(user.scope, 'queued') >= own then room = math.min(room, own) end
  end
  local first = run.thread and if_busy == 'enqueue' and threads.first_in_line(run.thread)
  local ahead = first and first.status
  return math.min(room, ahead == 'running' and 0 or ahead == 'queued' and 1 or room)
end

-- Runs that a worker is about to take do not count as queued, so the outcome does not hang on its speed.
local function over_queue(run, payer, if_busy)
  local name, limit = limits.named(payer, 'max_queued')
  local excess = limits.count(payer.scope, 'queued') - limit
  if excess < 0 or excess < startable(run, payer, if_busy) then return nil end
  local is_full = limit == 0 and excess >= limits.running_room(payer)
  return limits.exceeded(is_full and payer.prefix .. 'max_running' or name, 1000)
end

local function over_limits(run, admission)
  for _, payer in ipairs(run.batch and {} or limits.payers(run)) do -- A batch's window limits its items.
    local refusal = over_rate(payer) or over_queue(run, payer, admission.if_busy)
    if refusal then return refusal end
  end
  local refusal = admission.viewer and limits.over_streams(run)
  return refusal or ledger.over_budget(ledger.balances(run), admission.least_reservation)
end

-- Denies the pending calls that the sender of a new message could have denied.
local function overrule(waiting, admission)
  local moves, left, sender = require('moves'), {}, admission.run
  for _, held in ipairs(cjson.decode(waiting.pending_json)) do
    if held.backend and not admission.backend then
      left[#left + 1] = held
    else
      local reason = require('python.superseded')
      local caller = type(held.run) == 'string' and held.run or waiting.id
      local entry = {kind = 'decided', run = caller, id = held.id, approve = false, reason = reason}
      local decision = {id = held.id, tool = held.tool, approve = false, key = sender.key, user = sender.user}
      decision.reason = reason
      moves.decide(waiting, caller, cjson.encode(entry), decision)
    end
  end
  if left[1] then waiting.pending_json = cjson.encode(left) else moves.cancel(waiting) end
end

-- Counts the request against the rate, and has its key lead to the run that answers it.
local function note_request(admission, id)
  local run, once = admission.run, admission.once
  for _, payer in ipairs(limits.payers(run)) do
    call('ZADD', key('recent', payer.scope), int(clock.now), run.id)
    call('PEXPIRE', key('recent', payer.scope), clock.MINUTE)
  end
  if once then call('SET', key('idempotency', once.key), id .. ' ' .. once.request, 'PX', int(IDEMPOTENCY_WINDOW)) end
end

local function steer(active, admission)
  local steering, run = require('steering'), admission.run
  if steering.is_full(active) then return limits.exceeded('steering_messages', 1000) end
  steering.put(active, {run = run, question_json = admission.question_json, first_event = admission.first_event})
  note_request(admission, active.id)
  call('SET', key('idempotency', run.id), active.id, 'PX', clock.MINUTE) -- Should the reply be lost.
  return {run = active.id}
end

return function(admission)
  local run, is_steering = admission.run, admission.if_busy == 'steer'
  local steered = is_steering and call('GET', key('idempotency', run.id))
  if steered or record.find(run.id) then return {run = steered or run.id} end
  if admission.admit_by and clock.now > admission.admit_by then return refuse('too_late') end
  local answer = earlier_run(admission.once) or thread_refusal(run, admission.if_busy) or over_limits(run, admission)
  if answer or admission.is_trial then return answer or {run = run.id} end
  local active = run.thread and threads.first_in_line(run.thread)
  if active and is_steering then return steer(active, admission) end
  local interrupts = active and admission.if_busy == 'interrupt'
  -- Ending a pause can start a run for its steering message, which has to be older than this one.
  if active and not interrupts and active.status == 'waiting' then overrule(active, admission) end

  births.create(admission, admission.viewer)
  if not run.batch then note_request(admission, run.id) end
  if interrupts then threads.interrupt(run) end
  if not run.thread or threads.join_line(run) then queue.enqueue(run) end
  return {run = run.id}
end
