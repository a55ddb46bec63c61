-- Decides whether a model call fits in its budgets, and holds it back while only reservations are in the way.
--
-- A run waits in the line of the first account that has no room for it, and in those of its narrower accounts. So a
-- user waits in their tenant's line with one run, and a tenant in the fleet's. Nobody passes the first in a line, which
-- is then granted its reservation before it goes back to its lane. That is why a large call cannot starve.
-- Invariant: a run has a `grant` only while it is queued or running, and has no open turn.

local base = require('base')
local chores = require('chores')
local clock = require('clock')
local holds = require('holds')
local ledger = require('ledger')
local queue = require('queue')
local record = require('record')

local budgets = {}

local GRANT_LASTS, LEAST_CAPPED_TOKENS = 10000, 256

-- What a run may draw on. Background work leaves half of what is unspent to people, and economy runs, whose
-- reservations can last a day, leave half of the rest to other background work.
local function share(run, account)
  return account.unspent / (run.economy and 4 or run.background and 2 or 1)
end

local function lines_of(accounts)
  local lines = {}
  for i, account in ipairs(accounts) do lines[i] = 'budget:' .. account.scope end
  return lines
end

-- The places in which the run has to wait before it may reserve so much, if there are any.
local function places_to_wait(run, balances, amount)
  local lines, places = lines_of(balances), {}
  local is_contended = holds.any(lines)
  for i, account in ipairs(balances) do
    places[i] = holds.place(run, lines[i], i == 1 and run.created_us or clock.now_us)
    local fits = account.reserved <= 0 or account.reserved + amount <= share(run, account)
    if not fits or (is_contended and holds.is_behind(run, places[i])) then return places end
  end
end

-- Sets money aside for the run's next call.
function budgets.grant(run, amount)
  ledger.book(run, clock.today, amount, 0)
  run.grant, run.grant_day = amount, clock.today
end

function budgets.revoke(run)
  if not run.grant then return end
  ledger.book(run, run.grant_day, -run.grant, 0)
  run.grant, run.grant_day = nil, nil
  chores.drop('grant:' .. run.id)
end

-- Takes back the grant of a run that no worker has claimed in time.
function budgets.expire_grant(chore)
  local run = record.find(string.match(chore, ':(.*)'))
  if run and run.status == 'queued' then budgets.revoke(run) end
end

-- Lowers a call's `max_tokens` until its reservation is `most`, but not below `least`. Returns whether it did.
local function lower(opening, most, least)
  if opening.output_price == 0 then return false end
  local cut = math.min(math.ceil((opening.reservation - most) / opening.output_price), opening.max_tokens - least)
  if cut <= 0 then return false end
  opening.max_tokens = opening.max_tokens - cut
  opening.reservation = math.ceil(opening.reservation - cut * opening.output_price)
  return true
end

-- Fits a `live.steps.OpenTurn` to the budgets, which may lower its `max_tokens`. Returns one of:
--   'over_budget' and the budget's name, with the whole of it if it is a daily one;
--   'held' and the places to wait in;
--   'capped' or 'lowered', by the run's own cap or by a daily budget, or nothing: the call may open.
function budgets.fit(run, opening)
  local granted, verdict = run.grant or 0, nil
  budgets.revoke(run)
  local balances, spare = ledger.balances(run), math.huge
  for _, account in ipairs(balances) do spare = math.min(spare, share(run, account) / 2 - account.reserved) end
  local least = opening.least_max_tokens or opening.max_tokens
  if lower(opening, math.max(spare, granted), least) then verdict = 'lowered' end
  if opening.max_cost then
    local left = opening.max_cost - (run.cost or 0)
    if lower(opening, left, LEAST_CAPPED_TOKENS) then verdict = 'capped' end
    if opening.reservation > left then return 'over_budget', 'max_cost_usd' end
  end
  local over, whole = ledger.over_budget(balances, opening.reservation)
  run.lacked = over and run.batch and opening.reservation or nil
  if over then return 'over_budget', over.refusal.limit .. ' ' .. base.int(whole) end
  local places = opening.reservation > granted and places_to_wait(run, balances, opening.reservation)
  if not places then return verdict end
  run.needs = opening.reservation
  return 'held', places
end

local function is_hopeless(run, balances)
  for _, account in ipairs(balances) do
    if run.needs > account.unspent then return true end
  end
  return queue.is_paused(run)
end

-- Lets the first runs of a line go, for as long as they fit. One that could not use a grant goes without.
function budgets.review(line)
  holds.review(line, function(run)
    local balances = ledger.balances(run)
    base.spend(40)
    if not is_hopeless(run, balances) then
      local places = places_to_wait(run, balances, run.needs)
      if places then
        holds.hold(run, places)
        return holds.first(line) ~= run
      end
      budgets.grant(run, run.needs)
      chores.plan('grant:' .. run.id, GRANT_LASTS)
    end
    holds.release(run)
    return true
  end)
end

-- Once the script has done its own work, those who wait get what it has freed.
base.defer(function()
  for run in pairs(ledger.freed) do
    local lines = lines_of(ledger.accounts(run))
    for _, line in ipairs(holds.any(lines) and lines or {}) do holds.stirred[line] = true end
  end
  for line in function() return (next(holds.stirred)) end do
    if string.find(line, '^budget:') then budgets.review(line) end
    holds.stirred[line] = nil
  end
end)

return budgets
