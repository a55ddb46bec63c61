-- Reads the runs of a thread that have started, and whose end the database does not have yet.
-- Takes: a thread. Returns: a list of `live.records.Run`, oldest first.
-- Keys: unarchived

local base = require('base')
local record = require('record')

return function(thread)
  local runs = {}
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', base.key('unarchived', thread), '(0', '+inf')) do
    runs[#runs + 1] = record.find(id)
  end
  return runs
end
