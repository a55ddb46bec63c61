-- The outbox: a stream of what the database has yet to learn. Each item names a run, and may carry bills.
-- Invariant: a run that has changed its status or been billed since it was last archived has an item, and its
-- `outbox_id` is that of its last item. A bill outlives its run, and holds nothing that a user wrote.
-- An item may mark a pause. What was pending then is kept beside the run, where an erasure finds it.
-- Keys: outbox, pauses, text

local base = require('base')
require('record') -- So that records are saved after `outbox_id` is set.

local outbox = {}
local changed, bills, pauses = {}, {}, {}

function outbox.add(run)
  if not bills[run] then changed[#changed + 1], bills[run] = run, {} end
end

-- `amounts` has fields of `live.outbox.Bill`.
function outbox.bill(run, day, amounts)
  outbox.add(run)
  amounts.day, amounts.tenant, amounts.owner, amounts.key = day, run.tenant, run.owner, run.key
  table.insert(bills[run], amounts)
end

-- Keeps a `live.outbox.Pause`, since the run may have moved on by the time that it is archived.
function outbox.pause(run)
  outbox.add(run)
  local pause = {at = require('clock').now, text_bytes = redis.call('STRLEN', base.key('text', run.id))}
  for _, name in ipairs({'seq', 'pending_json', 'decisions_json', 'cost', unpack(require('python.token_counts'))}) do
    pause[name] = run[name]
  end
  pauses[run] = cmsgpack.pack(pause)
end

base.defer(function()
  for _, run in ipairs(changed) do
    local item = {'run', run.id, 'bills', cmsgpack.pack(bills[run])}
    if pauses[run] then item[5], item[6] = 'pause', 1 end
    run.outbox_id = redis.call('XADD', base.key('outbox'), '*', unpack(item))
    if pauses[run] then redis.call('HSET', base.key('pauses', run.id), run.outbox_id, pauses[run]) end
  end
end)

return outbox
