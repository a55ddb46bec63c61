-- Copies into Redis what the scripts need from the database. Written last, `fleet` makes a wiped Redis usable.
-- Takes: a `live.policy.Update`. Returns: whether it was written.
-- Keys: benched, fleet, ledger, limits, paused

local base = require('base')
local chores = require('chores')
local clock = require('clock')
local call, int, key = redis.call, base.int, base.key

return function(update)
  if update.epoch and update.epoch ~= call('HGET', key('fleet'), 'epoch') then return false end
  for tenant, limits_json in pairs(update.limits_json) do
    call('HSET', key('limits'), tenant, limits_json)
    if call('EXISTS', key('benched', tenant)) == 1 then chores.plan('benched:' .. tenant, 0) end
  end
  for scope, paused in pairs(update.paused) do call(paused and 'SADD' or 'SREM', key('paused'), scope) end
  for scope, spent in pairs(update.spent_today) do
    call('HSET', key('ledger', clock.today, scope), 'spent', int(spent))
    call('PEXPIRE', key('ledger', clock.today, scope), int(2 * clock.DAY))
  end
  for name, value in pairs(update.fleet) do call('HSET', key('fleet'), name, value) end
  return true
end
