-- Copies a run's feedback from the database to its record, if Redis still has that.
-- Takes: `run`, and `feedback_json` unless there is none. Returns: whether it had the record.

local record = require('record')

return function(arg)
  local run = record.find(arg.run)
  if run then run.feedback_json = arg.feedback_json end
  return run ~= nil
end
