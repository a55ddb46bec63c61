-- A model call in flight. Invariant: `turn_json` is set exactly while a reservation is held, so whoever ends
-- the call (its worker, a cancel, a takeover) settles it once.
-- A `deferred` call is made through a provider's batch, and stays open while its run is on no worker.
-- Keys: draft, text, unsent

local base = require('base')
local clock = require('clock')
local ledger = require('ledger')
local log = require('log')
local metrics = require('metrics')
local record = require('record')
local call, key = redis.call, base.key

local turn = {}

-- Reasoning is billed but mostly not streamed, so an estimate also goes by the clock.
local TOKENS_PER_SECOND, BYTES_PER_TOKEN = 50, 4
local DEFERRED_TOKENS = 500

-- `opening` is a `live.steps.OpenTurn`.
function turn.open(run, opening)
  ledger.book(run, clock.today, opening.reservation, 0)
  log.emit(run, 'turn', {turn = opening.number})
  opening.seq, opening.at, opening.day = run.seq, clock.now, clock.today
  run.turn_json = cjson.encode(opening)
  if opening.deferred then
    run.deferred, run.away = opening.deferred, true
    call('ZADD', key('unsent', run.agent), base.int(clock.now), run.id)
  end
  metrics.count('turns', run.agent)
  metrics.note(run, 'turn', tostring(opening.number))
  base.spend(80)
end

-- Stores the text that was sent since the last draft, so that closing the turn never has much of the log to read.
function turn.draft(run, step)
  local opening = cjson.decode(run.turn_json)
  opening.seq, opening.drafted = run.seq, call('APPEND', key('draft', run.id), step.text)
  run.turn_json = cjson.encode(opening)
end

-- Takes back what was sent of a deferred call's answer, which the next worker sends again.
function turn.rewind(run, why)
  local opening = cjson.decode(run.turn_json)
  log.emit(run, 'reset', {turn = opening.number, reason = why})
  call('UNLINK', key('draft', run.id))
  opening.seq, opening.drafted = run.seq, nil
  run.turn_json = cjson.encode(opening)
end

local function estimate(opening, bytes)
  local tokens = opening.prompt
  local unseen = opening.deferred and DEFERRED_TOKENS or (clock.now - opening.at) / 1000 * TOKENS_PER_SECOND
  local output = math.max(bytes / BYTES_PER_TOKEN, unseen)
  tokens.output_tokens = math.min(math.ceil(output), opening.max_tokens)
  tokens.cost = tokens.cost + math.ceil(tokens.output_tokens * opening.output_price)
  return tokens
end

-- `closing` is a `live.steps.CloseTurn`. Returns how much of the reservation was not spent.
function turn.close(run, closing)
  local opening = cjson.decode(run.turn_json)
  run.turn_json = nil
  local text = closing.text or log.text_since(run, opening.seq)
  local unbilled = closing.unbilled or (run.deferred and not run.sent)
  if run.deferred then call('ZREM', key('unsent', run.agent), run.id) end
  run.deferred, run.away, run.sent = nil, nil, nil
  local tokens = closing.tokens or not unbilled and estimate(opening, (opening.drafted or 0) + #text)
  ledger.book(run, opening.day, -opening.reservation, tokens and tokens.cost or 0)
  if tokens then ledger.charge(run, opening, tokens, not closing.tokens) end
  if opening.drafted then
    if not (closing.text or closing.reset) then text = (call('GET', key('draft', run.id)) or '') .. text end
    call('UNLINK', key('draft', run.id))
  end
  base.spend(60, 5 * #text)
  if closing.reset then
    log.emit(run, 'reset', {turn = opening.number, reason = closing.reset})
    metrics.note(run, 'reset', closing.reset)
  elseif text ~= '' then
    call('APPEND', key('text', run.id), text)
    if not closing.text then record.add_entry(run, cjson.encode({kind = 'partial', run = run.id, text = text})) end
  end
  return opening.reservation - (tokens and tokens.cost or 0)
end

return turn
