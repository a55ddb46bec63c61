-- Extends the leases that a worker still has.
-- arg: a list of {run, lease}. Returns those that it has lost.

local lost, lapses = {}, int(NOW + CONFIG.lease_seconds)
for _, held in ipairs(arg) do
  if call('HGET', key(KEY.run, held[1]), 'lease') == held[2] then
    call('ZADD', KEY.leases, lapses, held[1])
  else
    lost[#lost + 1] = held
  end
end
return lost
