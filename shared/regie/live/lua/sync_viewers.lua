-- Brings Redis in line with who is watching through one gateway.
-- Takes: gateway; left, a list of {viewer, moving}; present, a list of {viewer, run, rides} that Redis has forgotten.
-- Returns: true.

local record = require('record')
local viewers = require('viewers')

return function(arg)
  for _, here in ipairs(arg.present) do
    local run = record.find(here[2])
    if run then viewers.join(run, {gateway = arg.gateway, name = here[1], rides = here[3]}) end
  end
  for _, gone in ipairs(arg.left) do viewers.leave(arg.gateway, gone[1], gone[2]) end
  return true
end
