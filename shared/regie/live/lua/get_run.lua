-- Reads a run's record.
-- Takes: a run. Returns: a `live.records.Run`, if Redis has it.

local record = require('record')

return function(id)
  local run = record.find(id)
  return run and record.with_text(run)
end
