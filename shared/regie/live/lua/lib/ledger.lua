-- Money. A model call reserves its worst case on every account, and then settles for what it cost.
-- Invariant: `reserved` is the sum of the open calls' reservations, and is released on the day that it was made.
-- Keys: ledger

local base = require('base')
local clock = require('clock')
local limits = require('limits')
local log = require('log')
local metrics = require('metrics')
local outbox = require('outbox')
local settings = require('settings')
local NANO = require('python.nano')
local TOKEN_COUNTS = require('python.token_counts')
local call, int, key = redis.call, base.int, base.key

local ledger = {}

local function accounts_of(run, day)
  local accounts = {
    {key = key('ledger', day, 'fleet'), name = 'fleet_daily_budget_usd', usd = settings.daily_budget_usd},
  }
  for _, payer in ipairs(limits.payers(run)) do
    local name, usd = limits.named(payer, 'daily_budget_usd')
    accounts[#accounts + 1] = {key = key('ledger', day, payer.scope), name = name, usd = usd}
  end
  return accounts
end

-- The refusal, if `amount` does not fit in one of the run's budgets for today.
function ledger.over_budget(run, amount)
  for _, account in ipairs(accounts_of(run, clock.today)) do
    local held = call('HMGET', account.key, 'spent', 'reserved')
    local left = account.usd * NANO - (tonumber(held[1]) or 0) - amount
    if left < 0 then return limits.exceeded(account.name, (clock.today + 1) * clock.DAY - clock.now) end
    if left < (tonumber(held[2]) or 0) then return limits.exceeded(account.name, 5000) end
  end
end

-- The most that one call should reserve: what leaves other runs half of all that is unspent of each budget.
function ledger.spare(run)
  local spare = math.huge
  for _, account in ipairs(accounts_of(run, clock.today)) do
    local held = call('HMGET', account.key, 'spent', 'reserved')
    spare = math.min(spare, (account.usd * NANO - (tonumber(held[1]) or 0)) / 2 - (tonumber(held[2]) or 0))
  end
  return spare
end

-- Adds to what the run's accounts have reserved and spent on that day.
function ledger.book(run, day, reserved, spent)
  for _, account in ipairs(accounts_of(run, day)) do
    call('HINCRBY', account.key, 'reserved', int(reserved))
    if spent > 0 then call('HINCRBY', account.key, 'spent', int(spent)) end
    call('PEXPIRE', account.key, int(2 * clock.DAY), 'NX')
  end
end

-- The data of a `usage` event.
function ledger.usage(tokens, estimated)
  local usage = {cost_usd = (tokens.cost or 0) / NANO, estimated = estimated and true or false}
  for _, name in ipairs(TOKEN_COUNTS) do usage[name] = tokens[name] or 0 end
  return usage
end

-- Adds a model call to the run's totals, the metrics and the bill, and tells the viewers.
function ledger.charge(run, day, tokens, estimated)
  local bill = {cost = tokens.cost, estimates = estimated and 1 or 0}
  for _, name in ipairs(TOKEN_COUNTS) do
    run[name], bill[name] = (run[name] or 0) + tokens[name], tokens[name]
    metrics.add(tokens[name], 'tokens', run.agent, name)
  end
  run.cost, run.estimated = (run.cost or 0) + tokens.cost, run.estimated or estimated or nil
  metrics.add(tokens.cost, 'cost', run.agent)
  outbox.bill(run, day, bill)
  log.emit(run, 'usage', ledger.usage(tokens, estimated))
end

return ledger
