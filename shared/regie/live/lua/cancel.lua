-- Ends runs for good, in the order given, whether or not their workers are alive.
-- Takes: a list of runs. Returns: how many of them had not ended yet.

local moves = require('moves')
local record = require('record')

return function(ids)
  local cancelled = 0
  for _, id in ipairs(ids) do
    local run = record.find(id)
    if run and moves.cancel(run) then cancelled = cancelled + 1 end
  end
  return cancelled
end
