-- Money. A model call reserves its worst case on every account, and then settles for what it cost.
-- Invariant: `reserved` is the sum of the open calls' reservations and of the grants, and is released on the day
-- that it was made.
-- Keys: ledger

local base = require('base')
local clock = require('clock')
local limits = require('limits')
local log = require('log')
local metrics = require('metrics')
local outbox = require('outbox')
local record = require('record')
local settings = require('settings')
local NANO = require('python.nano')
local TOKEN_COUNTS = require('python.token_counts')
local call, int, key = redis.call, base.int, base.key

-- `freed` has the runs that have given back a reservation in this script.
local ledger = {freed = {}}

-- The accounts that a run draws on, from the narrowest: its user's, its tenant's and the fleet's.
function ledger.accounts(run)
  local accounts = {{scope = 'fleet', name = 'fleet_daily_budget_usd', usd = settings.daily_budget_usd}}
  for _, payer in ipairs(limits.payers(run)) do
    local name, usd = limits.named(payer, 'daily_budget_usd')
    table.insert(accounts, 1, {scope = payer.scope, name = name, usd = usd})
  end
  return accounts
end

-- The run's accounts, with what is `unspent` of each today, and how much of that is `reserved`.
function ledger.balances(run)
  local accounts = ledger.accounts(run)
  for _, account in ipairs(accounts) do
    local spent, reserved = unpack(call('HMGET', key('ledger', clock.today, account.scope), 'spent', 'reserved'))
    account.unspent, account.reserved = account.usd * NANO - (tonumber(spent) or 0), tonumber(reserved) or 0
  end
  return accounts
end

-- The refusal and the whole budget, if one of these balances cannot cover `amount` whatever is reserved.
function ledger.over_budget(balances, amount)
  for _, account in ipairs(balances) do
    if amount > account.unspent then
      return limits.exceeded(account.name, (clock.today + 1) * clock.DAY - clock.now), account.usd * NANO
    end
  end
end

-- Adds to what the run's accounts have reserved and spent on that day.
function ledger.book(run, day, reserved, spent)
  for _, account in ipairs(ledger.accounts(run)) do
    local name = key('ledger', day, account.scope)
    call('HINCRBY', name, 'reserved', int(reserved))
    if spent > 0 then call('HINCRBY', name, 'spent', int(spent)) end
    call('PEXPIRE', name, int(2 * clock.DAY), 'NX')
  end
  if reserved < 0 then ledger.freed[run] = true end
end

-- The data of a `usage` event.
function ledger.usage(tokens, estimated)
  local usage = {cost_usd = (tokens.cost or 0) / NANO, estimated = estimated and true or false}
  for _, name in ipairs(TOKEN_COUNTS) do usage[name] = tokens[name] or 0 end
  return usage
end

-- Adds a model call to the totals of the run and of those that it works for, and tells their viewers.
local function add_up(run, tokens, usage)
  for _, name in ipairs(TOKEN_COUNTS) do run[name] = (run[name] or 0) + tokens[name] end
  run.cost, run.estimated = (run.cost or 0) + tokens.cost, run.estimated or usage.estimated or nil
  log.emit(run, 'usage', usage)
  local parent = run.parent and record.find(run.parent)
  if parent and parent.status == 'running' then
    outbox.add(parent)
    add_up(parent, tokens, usage)
  end
end

-- Bills a model call, once. `opening` is its `live.steps.OpenTurn`.
function ledger.charge(run, opening, tokens, estimated)
  local bill, usage = {cost = tokens.cost, estimates = estimated and 1 or 0}, ledger.usage(tokens, estimated)
  for _, name in ipairs(TOKEN_COUNTS) do
    bill[name] = tokens[name]
    metrics.add(tokens[name], 'tokens', run.agent, name)
  end
  metrics.add(tokens.cost, 'cost', run.agent)
  outbox.bill(run, opening.day, bill)
  usage.model = opening.model
  add_up(run, tokens, usage)
end

return ledger
