-- Money. A model call reserves its worst case on every account, and then settles for what it cost.
-- Invariant: `reserved` is the sum of the open calls' reservations, and is released on the day that it was made.

local TOKENS = {'input_tokens', 'output_tokens', 'cache_creation_input_tokens', 'cache_read_input_tokens'}

local function accounts_of(run, day)
  local accounts = {
    {key = key(KEY.ledger, day, SCOPE.fleet), name = 'fleet_daily_budget_usd', budget = CONFIG.fleet_budget},
  }
  for _, payer in ipairs(payers_of(run)) do
    local name = payer.prefix .. 'daily_budget_usd'
    local budget = limit_of(run.tenant, name) * NANO
    accounts[#accounts + 1] = {key = key(KEY.ledger, day, payer.scope), name = name, budget = budget}
  end
  return accounts
end

local function over_budget(run, amount)
  for _, account in ipairs(accounts_of(run, TODAY)) do
    local held = call('HMGET', account.key, 'spent', 'reserved')
    local left = account.budget - (tonumber(held[1]) or 0) - amount
    if left < 0 then return over(account.name, (TODAY + 1) * DAY - NOW) end
    if left < (tonumber(held[2]) or 0) then return over(account.name, 5000) end
  end
end

local function book(run, day, reserved, spent)
  for _, account in ipairs(accounts_of(run, day)) do
    call('HINCRBY', account.key, 'reserved', int(reserved))
    if spent > 0 then call('HINCRBY', account.key, 'spent', int(spent)) end
    call('PEXPIRE', account.key, int(2 * DAY), 'NX')
  end
end

-- Adds `amounts` to the usage reports of the run's tenant and user.
local function report(run, day, amounts)
  for _, payer in ipairs(payers_of(run)) do
    local usage = key(KEY.usage, day, payer.scope)
    for name, amount in pairs(amounts) do
      if amount > 0 then call('HINCRBY', usage, run.owner .. '|' .. run.key .. '|' .. name, int(amount)) end
    end
    call('PEXPIRE', usage, int(CONFIG.usage_days * DAY), 'NX')
  end
end

-- The data of a `usage` event.
local function usage_of(tokens, estimated)
  local usage = {cost_usd = (tokens.cost or 0) / NANO, estimated = estimated and true or false}
  for _, name in ipairs(TOKENS) do usage[name] = tokens[name] or 0 end
  return usage
end

local function charge(run, day, tokens, estimated)
  local totals = {cost = (run.cost or 0) + tokens.cost, estimated = estimated or nil}
  for _, name in ipairs(TOKENS) do
    totals[name] = (run[name] or 0) + tokens[name]
    add(tokens[name], 'tokens', run.agent, name)
  end
  add(tokens.cost, 'cost', run.agent)
  update(run, totals)
  report(run, day, tokens)
  if estimated then report(run, day, {estimates = 1}) end
  emit(run, 'usage', usage_of(tokens, estimated))
end
