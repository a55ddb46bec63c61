-- Applies what a worker has pending for all its runs. A run's write is applied once, and only under its lease.
-- arg: a list of store.leases.Write: {run, lease, number, events, steps}; the steps come before the events.
-- Returns {index, verdict} for each write that was not simply applied. 'lost' means that the lease is gone.

local STEPS = {}

function STEPS.events(run, step)
  if step.events[1] then append(run, step.events) end
end

function STEPS.record(run, step) add_entry(run, step.entry_json) end

function STEPS.open_turn(run, turn)
  if run.cancel_at then return 'unwatched' end
  if call('EXISTS', key(KEY.backoff, turn.model)) == 1 then return 'backoff' end
  local answer = over_budget(run, turn.reservation)
  if answer then return answer.refusal.limit end
  open_turn(run, turn)
end

function STEPS.prompt_counted(run, step)
  local turn = cjson.decode(run.turn_json)
  turn.prompt = step.prompt
  update(run, {turn_json = cjson.encode(turn)})
end

function STEPS.first_token(run)
  if run.answering then return end
  update(run, {answering = true})
  observe('first_token', run.agent, NOW - run.created_us / 1000)
end

STEPS.close_turn = close_turn

function STEPS.retry(run, step)
  update(run, {retries = (run.retries or 0) + 1})
  count('retries', run.agent, step.reason)
  local backoff = key(KEY.backoff, step.model)
  if step.backoff > math.max(call('PTTL', backoff), 0) then call('SET', backoff, '', 'PX', int(step.backoff)) end
end

function STEPS.start_calls(run, step)
  if run.cancel_at then return 'unwatched' end
  for _, started in ipairs(step.calls) do
    add_entry(run, started.entry_json)
    note(run, 'tool', started.tool)
  end
end

function STEPS.call_ended(run, step)
  count('tool_calls', run.agent, step.tool, step.outcome)
  note(run, 'tool_' .. step.outcome, step.tool)
end

function STEPS.pause(run, step) pause(run, step.pending_json) end

function STEPS.requeue(run, step) requeue(run, step.why, step.why == 'backoff' and run.wait_until or nil) end

STEPS.finish = finish

-- Redis has forgotten writes that it acknowledged, as after a failover. Checkpoints may be among them, so the
-- run cannot safely go on. Its last events are numbered past any that viewers have seen.
local function give_up(run)
  if has_ended(run) then return end
  if run.status == 'waiting' then move(run, 'queued') end
  run.seq = run.seq + 1000000
  fail(run, 'data_lost')
end

-- Most writes are deltas alone, for which these few fields of the record will do.
local function glance_at(id)
  local fields = call('HMGET', KEY.run .. ':' .. id, 'lease', 'writes', 'seq', 'gateways')
  return fields[2] and {id = id, lease = fields[1], writes = fields[2] + 0, seq = fields[3] + 0, gateways = fields[4]}
end

local function apply(id, lease, number, events, steps)
  local run = (steps[1] or not events[1] or found[id]) and find_run(id) or glance_at(id)
  if not run then return 'lost' end
  if number > run.writes + 1 then give_up(find_run(id)) return 'lost' end
  if run.lease ~= lease then return 'lost' end
  if number <= run.writes then return find_run(id).verdict end

  if not found[id] then
    append(run, events)
    call('HSET', KEY.run .. ':' .. id, 'seq', int(run.seq), 'writes', int(number))
    return nil
  end
  local verdict
  run.leaving = true -- Its worker knows of any move that these steps make.
  update(run, {writes = number, verdict = false})
  for _, step in ipairs(steps) do
    verdict = STEPS[step.step](run, step) or verdict
    if not run.lease then break end
  end
  run.leaving = nil
  if not run.lease then return nil end
  if events[1] then append(run, events) end
  if verdict then update(run, {verdict = verdict}) end
  return verdict
end

local verdicts = {}
for place, write in ipairs(arg) do
  -- One run's fault must not cost its neighbours their write.
  local ok, verdict = pcall(apply, unpack(write))
  if not ok then verdict = 'error ' .. (type(verdict) == 'table' and verdict.err or tostring(verdict)) end
  if verdict then verdicts[#verdicts + 1] = {place - 1, verdict} end
end
return verdicts
