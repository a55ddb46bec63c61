-- Reads the oldest items of the outbox, and their runs as they stand now. It removes nothing.
-- Takes: nothing. Returns: a `live.outbox.Batch`, less its snapshots.
-- Keys: outbox, pauses

local base = require('base')
local record = require('record')

local MOST_ITEMS, MOST_BYTES = 200, 4 * 1024 * 1024

return function()
  local items, runs, seen, bytes = {}, {}, {}, 0
  for _, stored in ipairs(redis.call('XRANGE', base.key('outbox'), '-', '+', 'COUNT', MOST_ITEMS)) do
    local id = stored[2][2]
    items[#items + 1] = {id = stored[1], run = id, bills = cmsgpack.unpack(stored[2][4])}
    local pause = stored[2][5] and redis.call('HGET', base.key('pauses', id), stored[1])
    if pause then items[#items].pause, bytes = cmsgpack.unpack(pause), bytes + #pause end
    local run = not seen[id] and record.find(id)
    if run then
      seen[id], runs[#runs + 1] = true, run
      base.spend(30)
      bytes = bytes + (run.entry_bytes or 0)
    end
    if bytes > MOST_BYTES or not base.has_time() then break end
  end
  return {items = items, runs = runs}
end
