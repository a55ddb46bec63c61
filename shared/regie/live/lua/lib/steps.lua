-- A worker's write, applied step by step. `live/steps.py` describes the steps.
-- A step that is turned down returns its verdict, and may add a detail.
-- Keys: entries

local backoff = require('backoff')
local base = require('base')
local budgets = require('budgets')
local clock = require('clock')
local crashes = require('crashes')
local family = require('family')
local log = require('log')
local metrics = require('metrics')
local moves = require('moves')
local outbox = require('outbox')
local pace = require('pace')
local record = require('record')
local turn = require('turn')

local STEPS = {
  cleared = crashes.clear,
  confined = crashes.confine,
  delegate = family.delegate,
  draft = turn.draft,
  finish = moves.finish,
  on_trial = crashes.begin_trial,
}

function STEPS.events(run, step)
  if step.events[1] then log.append(run, step.events) end
end

function STEPS.record(run, step)
  record.add_entry(run, step.entry_json)
end

function STEPS.screened(run, step)
  run.unscreened, run.title = not step.question_json or nil, step.title
  if step.question_json then redis.call('LSET', base.key('entries', run.id), 0, step.question_json) end
  outbox.add(run)
end

function STEPS.message_taken(run)
  require('steering').take(run)
end

function STEPS.relay(run, step)
  local root = record.find(run.root)
  if root and root.status == 'running' then log.append(root, {step.event}) end
end

-- Sends the run back to the queue, where it waits with no slot.
local function hold_back(run, why, places)
  moves.requeue(run, why, places)
  return 'lost'
end

function STEPS.open_turn(run, step)
  if run.approved then
    run.approved = nil
    record.set_alarm(run)
  end
  if family.is_unwatched(run) then return 'unwatched' end
  if run.steered and step.takes_messages then return 'steered' end
  pace.forget_claim(run, step.model)
  local minds_a_pause = not step.deferred and (step.has_fallback or not step.again)
  local paused = minds_a_pause and backoff.places_to_wait(run, step.model)
  if paused then return step.has_fallback and 'resting' or hold_back(run, 'backoff', paused) end
  local verdict, detail = budgets.fit(run, step)
  if verdict == 'held' then return hold_back(run, 'budget', detail) end
  if verdict == 'over_budget' then return verdict, detail end
  if not step.deferred and not pace.draw(run, step) then return hold_back(run, 'pace') end
  run.charges, step.is_capped = 'model', verdict == 'capped' or nil
  turn.open(run, step)
  if step.deferred then
    moves.suspend(run)
    return 'lost'
  end
  return verdict, base.int(step.max_tokens)
end

function STEPS.accepted(run, step)
  local opening = cjson.decode(run.turn_json)
  opening.prompt = step.prompt
  run.turn_json = cjson.encode(opening)
  if run.deferred then return end
  backoff.note_success(run, opening.model)
  pace.correct(opening, step.limits)
end

-- A call that is taken back is made again, so it keeps what is left of its reservation.
function STEPS.close_turn(run, step)
  local unused = turn.close(run, step)
  if step.reset and unused > 0 then budgets.grant(run, unused) end
end

function STEPS.first_token(run)
  if run.answering then return end
  run.answering = true
  metrics.observe('first_token', run.agent, clock.now - run.created_us / 1000)
end

function STEPS.retry(run, step)
  run.retries = (run.retries or 0) + 1
  metrics.count('retries', run.agent, step.reason)
  if step.backoff > 0 then backoff.note_failure(run, step.model, step.backoff) end
end

function STEPS.start_calls(run, step)
  if family.is_unwatched(run) then return 'unwatched' end
  run.charges = step.charges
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
  moves.requeue(run, step.why, step.rest and backoff.rest(run, step.rest))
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

  run.writes, run.verdict, run.verdict_detail = number, nil, nil
  for _, step in ipairs(steps) do
    moves.writer = run
    local verdict, detail = STEPS[step.step](run, step)
    moves.writer = nil
    if not run.lease then return verdict end
    if verdict then run.verdict, run.verdict_detail = verdict, detail end
  end
  if events[1] then log.append(run, events) end
  return run.verdict, run.verdict_detail
end
