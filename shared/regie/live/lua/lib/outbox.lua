-- The outbox: a stream of what the database has yet to learn. Each item names a run, and may carry bills.
-- Invariant: a run that has changed its status or been billed since it was last archived has an item, and its
-- `outbox_id` is that of its last item. A bill outlives its run, and holds nothing that a user wrote.
-- Keys: outbox

local base = require('base')
require('record') -- So that records are saved after `outbox_id` is set.

local outbox = {}
local changed, bills = {}, {}

function outbox.add(run)
  if not bills[run] then changed[#changed + 1], bills[run] = run, {} end
end

-- `amounts` has fields of `live.outbox.Bill`.
function outbox.bill(run, day, amounts)
  outbox.add(run)
  amounts.day, amounts.tenant, amounts.owner, amounts.key = day, run.tenant, run.owner, run.key
  table.insert(bills[run], amounts)
end

base.defer(function()
  for _, run in ipairs(changed) do
    run.outbox_id = redis.call('XADD', base.key('outbox'), '*', 'run', run.id, 'bills', cmsgpack.pack(bills[run]))
  end
end)

return outbox
