-- Paces background work by the provider's rate-limit headers, so that it leaves room for people.
--
-- Each of a model's limits is a bucket that refills steadily. Every call draws on the buckets, and every response puts
-- them right. A background call waits while it would take one into its last fifth.
-- Keys: headroom

local base = require('base')
local clock = require('clock')
local call, key = redis.call, base.key

local pace = {}

local KEPT_FOR_PEOPLE, USUAL_OUTPUT, REMEMBERED_FOR = 0.2, 500, 60 * clock.MINUTE

local states, changed = {}, {}

-- `calls` and `input` are sums of all that was drawn. `usual` is the input of the last background call that asked.
local function state_of(model)
  if states[model] then return states[model] end
  local stored = call('GET', key('headroom', model))
  -- Until the provider has told its limits, background work starts gently.
  local state = stored and cjson.decode(stored) or {
    at = clock.now, calls = 0, input = 0, usual = 0, is_guess = true,
    buckets = {requests = {limit = 20, left = 20, rate = 0.01}},
  }
  for _, bucket in pairs(state.buckets) do
    bucket.left = math.min(bucket.left + bucket.rate * (clock.now - state.at), bucket.limit)
  end
  state.at, states[model] = clock.now, state
  return state
end

base.defer(function()
  for model in pairs(changed) do
    call('SET', key('headroom', model), cjson.encode(states[model]), 'PX', REMEMBERED_FOR)
  end
end)

local function cost(bucket_name, calls, input)
  local output = calls * USUAL_OUTPUT
  return ({requests = calls, input_tokens = input, output_tokens = output, tokens = input + output})[bucket_name]
end

local function draw(model, calls, input)
  local state = state_of(model)
  if not next(state.buckets) then return end
  for name, bucket in pairs(state.buckets) do bucket.left = bucket.left - cost(name, calls, input) end
  state.calls, state.input, changed[model] = state.calls + calls, state.input + input, true
end

local function has_room(model, input)
  for name, bucket in pairs(state_of(model).buckets) do
    -- A call that is nearly as large as the limit would never find that much room.
    local drawn = math.min(cost(name, 1, input), bucket.limit / 2)
    if bucket.left - drawn < KEPT_FOR_PEOPLE * bucket.limit then return false end
  end
  return true
end

-- Whether a background run may be claimed. Its call is not built yet, so it is taken to be like the last.
function pace.may_claim(model)
  return has_room(model, state_of(model).usual)
end

function pace.note_claim(run, model)
  run.paced = state_of(model).usual
  draw(model, 1, run.paced)
end

function pace.forget_claim(run, model)
  if run.paced then draw(model, -1, -run.paced) end
  run.paced = nil
end

-- Draws for a `live.steps.OpenTurn`, and notes on it how much was drawn by then.
-- Returns false, and draws nothing, for a background call that has to wait.
function pace.draw(run, opening)
  local model, prompt = opening.model, opening.prompt
  local state, input = state_of(model), prompt.input_tokens + prompt.cache_creation_input_tokens
  if run.background and next(state.buckets) then
    state.usual, changed[model] = input, true
    if not opening.again and not has_room(model, input) then return false end
  end
  if run.background or not state.is_guess then draw(model, 1, input) end
  opening.calls, opening.input = state.calls, state.input
  return true
end

-- Takes in a response's `live.steps.RateLimit`s, less what has been drawn since its call opened.
function pace.correct(opening, limits)
  local state, buckets = state_of(opening.model), {}
  local calls, input = math.max(state.calls - opening.calls, 0), math.max(state.input - opening.input, 0)
  for name, told in pairs(limits) do
    local refill = told.full_in > 0 and (told.limit - told.remaining) / math.max(told.full_in, 1000) or 0
    local rate = math.max(told.limit / clock.MINUTE, refill)
    buckets[name] = {limit = told.limit, left = told.remaining - cost(name, calls, input), rate = rate}
  end
  if next(buckets) or next(state.buckets) then changed[opening.model] = true end
  state.buckets, state.is_guess = buckets, nil
end

return pace
