-- A model call in flight. Invariant: `turn_json` is set exactly while a reservation is held, so whoever ends
-- the call (its worker, a cancel, a takeover) settles it once.

-- Reasoning is billed but mostly not streamed, so an estimate also goes by the clock.
local TOKENS_PER_SECOND, BYTES_PER_TOKEN = 50, 4

local function open_turn(run, turn)
  book(run, TODAY, turn.reservation, 0)
  emit(run, 'turn', {turn = turn.number})
  turn.seq, turn.at, turn.day = run.seq, NOW, TODAY
  update(run, {turn_json = cjson.encode(turn)})
  count('turns', run.agent)
  note(run, 'turn', tostring(turn.number))
end

local function estimate(turn, text)
  local tokens = turn.prompt
  local output = math.max(#text / BYTES_PER_TOKEN, (NOW - turn.at) / 1000 * TOKENS_PER_SECOND)
  tokens.output_tokens = math.min(math.ceil(output), turn.max_tokens)
  tokens.cost = tokens.cost + math.ceil(tokens.output_tokens * turn.output_price)
  return tokens
end

-- `how.tokens`: what the call used. Without it the call was cut short, and is estimated unless `how.unbilled`.
-- `how.text`: the text of a whole answer. `how.reset`: the reason to take the call's text back.
-- With neither, the text that was sent stays, as a partial answer.
local function close_turn(run, how)
  local turn = cjson.decode(run.turn_json)
  update(run, {turn_json = false})
  local text = how.text or text_since(run, turn.seq)
  local tokens = how.tokens or not how.unbilled and estimate(turn, text)
  book(run, turn.day, -turn.reservation, tokens and tokens.cost or 0)
  if tokens then charge(run, turn.day, tokens, not how.tokens) end
  if how.reset then
    emit(run, 'reset', {turn = turn.number, reason = how.reset})
    note(run, 'reset', how.reset)
  elseif text ~= '' then
    call('APPEND', key(KEY.text, run.id), text)
    if not how.text then add_entry(run, '{"kind":"partial","run":"' .. run.id .. '","text":' .. cjson.encode(text) .. '}') end
  end
end
