-- Brings the store in line with who is watching through one gateway.
-- arg: gateway; left, a list of {viewer, moving}; present, a list of {viewer, run} that it may have forgotten.

for _, here in ipairs(arg.present) do
  local run = find_run(here[2])
  if run then join(run, {gateway = arg.gateway, id = here[1]}) end
end
for _, gone in ipairs(arg.left) do leave(arg.gateway, gone[1], gone[2]) end
return true
