-- Paces background work by the provider's rate-limit headers, so that it leaves room for people.
--
-- Each of a model's limits is a bucket that refills steadily. Every call draws on the buckets, and every response puts
-- them right. A background call waits while it would take one into its last fifth.
-- Keys: headroom, paced

local base = require('base')
local clock = require('clock')
local call, key = redis.call, base.key

local pace = {}

local KEPT_FOR_PEOPLE, USUAL_OUTPUT, REMEMBERED_FOR = 0.2, 500, 60 * clock.MINUTE
-- How long a claim may take to become a call, and a call to reach the provider.
local UNDER_WAY, PACED_FOR = 1000, 5000

local states, changed = {}, {}

-- An amount is a number of calls and their input tokens.
local NOTHING = {0, 0}

local function plus(amount, times, other)
  return {math.max(amount[1] + times * other[1], 0), math.max(amount[2] + times * other[2], 0)}
end

local function cost(bucket_name, amount)
  local calls, input, output = amount[1], amount[2], amount[1] * USUAL_OUTPUT
  return ({requests = calls, input_tokens = input, output_tokens = output, tokens = input + output})[bucket_name]
end

-- `drawn` is the sum of all calls, and `arrived` that sum a moment ago. `claimed` is what runs that are about to call
-- will draw, if they are like `usual`, the last background call that asked.
local function state_of(model)
  if states[model] then return states[model] end
  local stored = call('GET', key('headroom', model))
  -- Until the provider has told its limits, background work starts gently.
  local state = stored and cjson.decode(stored) or {
    at = clock.now, is_guess = true, buckets = {requests = {limit = 20, left = 20, rate = 0.01}},
  }
  for _, name in ipairs({'drawn', 'sent', 'arrived', 'claimed'}) do state[name] = state[name] or NOTHING end
  for _, bucket in pairs(state.buckets) do
    bucket.left = math.min(bucket.left + bucket.rate * (clock.now - state.at), bucket.limit)
  end
  if clock.now - (state.sent_at or 0) > UNDER_WAY then
    state.arrived, state.sent, state.sent_at = state.sent, state.drawn, clock.now
  end
  if clock.now - (state.claimed_at or 0) > UNDER_WAY then state.claimed = NOTHING end
  state.at, state.usual, states[model] = clock.now, state.usual or {1, 0}, state
  return state
end

base.defer(function()
  for model in pairs(changed) do
    call('SET', key('headroom', model), cjson.encode(states[model]), 'PX', REMEMBERED_FOR)
  end
end)

local function has_room(state, amount, beside)
  for name, bucket in pairs(state.buckets) do
    -- A call that is nearly as large as the limit would never find that much room.
    local needed = math.min(cost(name, amount), bucket.limit / 2) + cost(name, beside)
    if bucket.left - needed < KEPT_FOR_PEOPLE * bucket.limit then return false end
  end
  return true
end

local function hold_agent(agent, model)
  call('SET', key('paced', agent), model, 'PX', PACED_FOR)
  return false
end

-- The agent's model. Of one that has several, given as '', it is the one that its runs last had to wait for, if any.
local function model_of(agent, model)
  return model ~= '' and model or call('GET', key('paced', agent))
end

function pace.may_claim(agent, given)
  local model = model_of(agent, given)
  local state = model and state_of(model)
  return not state or has_room(state, state.usual, state.claimed) or hold_agent(agent, model)
end

function pace.note_claim(run, given)
  local model = model_of(run.agent, given)
  local state = model and state_of(model)
  if not state or not next(state.buckets) then return end
  state.claimed, state.claimed_at, changed[model] = plus(state.claimed, 1, state.usual), clock.now, true
  run.paced = state.usual[2]
end

function pace.forget_claim(run, model)
  if not run.paced then return end
  local state = state_of(model)
  state.claimed, changed[model], run.paced = plus(state.claimed, -1, {1, run.paced}), true, nil
end

-- Draws for a `live.steps.OpenTurn`, and notes on it how much was drawn by then.
-- Returns false, and draws nothing, for a background call that has to wait.
function pace.draw(run, opening)
  local state, prompt = state_of(opening.model), opening.prompt
  local amount = {1, prompt.input_tokens + prompt.cache_creation_input_tokens}
  if next(state.buckets) and (run.background or not state.is_guess) then
    state.usual, changed[opening.model] = run.background and amount or state.usual, true
    local may_wait = run.background and not opening.again
    if may_wait and not has_room(state, amount, NOTHING) then return hold_agent(run.agent, opening.model) end
    for name, bucket in pairs(state.buckets) do bucket.left = bucket.left - cost(name, amount) end
    state.drawn = plus(state.drawn, 1, amount)
  end
  opening.drawn, opening.arrived = state.drawn, state.arrived
  return true
end

-- Takes in a response's `live.steps.RateLimit`s. They know nothing of the calls that opened later, and may or may not
-- know of those just before. Between these two bounds, the count that is kept here stands.
function pace.correct(opening, limits)
  local state, buckets = state_of(opening.model), {}
  local later, recent = plus(state.drawn, -1, opening.drawn), plus(state.drawn, -1, opening.arrived)
  for name, told in pairs(limits) do
    local known = not state.is_guess and state.buckets[name]
    local counted = known and known.left or told.limit - cost(name, state.drawn)
    local left = math.min(math.max(counted, told.remaining - cost(name, recent)), told.remaining - cost(name, later))
    local refill = told.full_in > 0 and (told.limit - told.remaining) / math.max(told.full_in, 1000) or 0
    buckets[name] = {limit = told.limit, left = left, rate = math.max(told.limit / clock.MINUTE, refill)}
  end
  if next(buckets) or next(state.buckets) then changed[opening.model] = true end
  state.buckets, state.is_guess = buckets, nil
end

return pace
