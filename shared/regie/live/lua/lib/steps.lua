-- A worker's write, applied step by step. `live/steps.py` describes the steps.
-- A step that is turned down returns its verdict, and may add a detail.
-- Keys: backoff

local base = require('base')
local clock = require('clock')
local ledger = require('ledger')
local log = require('log')
local metrics = require('metrics')
local moves = require('moves')
local record = require('record')
local turn = require('turn')
local call, int, key = redis.call, base.int, base.key

local STEPS = {close_turn = turn.close, finish = moves.finish}

function STEPS.events(run, step)
  if step.events[1] then log.append(run, step.events) end
end

function STEPS.record(run, step)
  record.add_entry(run, step.entry_json)
end

-- Lowers a call's `max_tokens` to what the budgets can spare, if it may be lowered. Returns whether it was.
local function lower_max_tokens(run, step)
  local leeway = step.max_tokens - (step.least_max_tokens or step.max_tokens)
  if leeway == 0 or step.output_price == 0 then return false end
  local cut = math.min(math.ceil((step.reservation - ledger.spare(run)) / step.output_price), leeway)
  if cut <= 0 then return false end
  step.max_tokens, step.reservation = step.max_tokens - cut, math.ceil(step.reservation - cut * step.output_price)
  return true
end

function STEPS.open_turn(run, step)
  if run.cancel_at then return 'unwatched' end
  if call('EXISTS', key('backoff', step.model)) == 1 then return 'backoff' end
  local is_lowered = lower_max_tokens(run, step)
  local over = ledger.over_budget(run, step.reservation)
  if over then return 'over_budget', over.refusal.limit end
  turn.open(run, step)
  if is_lowered then return 'lowered', int(step.max_tokens) end
end

function STEPS.prompt_counted(run, step)
  local opening = cjson.decode(run.turn_json)
  opening.prompt = step.prompt
  run.turn_json = cjson.encode(opening)
end

function STEPS.first_token(run)
  if run.answering then return end
  run.answering = true
  metrics.observe('first_token', run.agent, clock.now - run.created_us / 1000)
end

function STEPS.retry(run, step)
  run.retries = (run.retries or 0) + 1
  metrics.count('retries', run.agent, step.reason)
  local backoff = key('backoff', step.model)
  if step.backoff > math.max(call('PTTL', backoff), 0) then call('SET', backoff, '', 'PX', int(step.backoff)) end
end

function STEPS.start_calls(run, step)
  if run.cancel_at then return 'unwatched' end
  for _, started in ipairs(step.calls) do
    record.add_entry(run, started.entry_json)
    metrics.note(run, 'tool', started.tool)
  end
end

function STEPS.call_ended(run, step)
  metrics.count('tool_calls', run.agent, step.tool, step.outcome)
  metrics.note(run, 'tool_' .. step.outcome, step.tool)
end

function STEPS.pause(run, step)
  moves.pause(run, step.pending_json)
end

function STEPS.requeue(run, step)
  moves.requeue(run, step.why, step.why == 'backoff' and run.wait_until or nil)
end

-- Fails a run of which Redis has forgotten acknowledged writes, as after a failover. Checkpoints may be among
-- them, so it cannot safely go on. Its last events are numbered past any that viewers have seen.
local function give_up(run)
  if record.has_ended(run) then return end
  if run.status == 'waiting' then moves.to(run, 'queued') end
  run.seq = run.seq + require('python.lost_events')
  moves.fail(run, 'data_lost')
end

-- Applies a `live.leases.Write` once, and only under its lease. Returns its verdict and detail, if it has any.
return function(id, lease, number, events, steps)
  local run = record.find(id)
  if not run then return 'lost' end
  if number > run.writes + 1 then
    give_up(run)
    return 'lost'
  end
  if run.lease ~= lease then return 'lost' end
  -- A write of events alone has no verdict, and may have left an earlier one in place.
  if number <= run.writes then return steps[1] and run.verdict, run.verdict_detail end

  moves.writer = run
  run.writes, run.verdict, run.verdict_detail = number, nil, nil
  for _, step in ipairs(steps) do
    local verdict, detail = STEPS[step.step](run, step)
    if verdict then run.verdict, run.verdict_detail = verdict, detail end
    if not run.lease then break end
  end
  moves.writer = nil
  if run.lease and events[1] then log.append(run, events) end
  return run.verdict, run.verdict_detail
end
