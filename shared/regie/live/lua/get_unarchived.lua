-- Reads the runs of a thread that have started, and whose end the database does not have yet.
-- Takes: a thread. Returns: a list of `live.records.Run`, oldest first.
-- Keys: unarchived

local base = require('base')
local record = require('record')

return function(thread)
  local runs = {}
  for _, id in ipairs(redis.call('ZRANGE', base.key('unarchived', thread), 0, -1)) do
    local run = record.find(id)
    if run and run.started then runs[#runs + 1] = run end
  end
  return runs
end
