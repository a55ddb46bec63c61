-- Ends runs for good, in the order given, whether or not their workers are alive.
-- Takes: a list of runs. Returns: how many of them had not ended yet, and how many it had the time to look at.

local base = require('base')
local moves = require('moves')
local record = require('record')

return function(ids)
  local cancelled, seen = 0, 0
  while ids[seen + 1] and base.has_time() do
    seen = seen + 1
    local run = record.find(ids[seen])
    if run and moves.cancel(run) then cancelled = cancelled + 1 end
  end
  return {cancelled, seen}
end
