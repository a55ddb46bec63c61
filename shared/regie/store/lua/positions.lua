-- Each run's place in the queue, from 1, as things stand; 0 for a run that is not waiting for a worker.
-- arg: a list of runs.

local sizes = {}

local function lane_sizes(agent, priority)
  local rota = key(KEY.rota, agent, priority)
  if not sizes[rota] then
    sizes[rota] = {}
    for i, tenant in ipairs(call('ZRANGE', rota, 0, -1)) do
      sizes[rota][i] = {tenant = tenant, size = call('ZCARD', key(KEY.lane, agent, priority, tenant))}
    end
  end
  return sizes[rota]
end

local function position(id)
  local fields = call('HMGET', key(KEY.run, id), 'status', 'agent', 'priority', 'tenant', 'owner', 'history')
  local status, agent, own_priority, tenant, owner, thread = unpack(fields)
  if status ~= 'queued' then return 0 end
  if not own_priority then return call('LPOS', key(KEY.line, thread), id) end
  local rank = call('ZRANK', key(KEY.lane, agent, own_priority, tenant), id)
  if not rank then return call('ZRANK', key(KEY.parked, owner), id) + 1 end

  local place = 0
  for _, priority in ipairs(PRIORITIES) do
    -- Tenants up to its own in the rota get rank + 1 turns first, and those after it one fewer.
    local turns = priority == own_priority and rank + 1 or math.huge
    for _, lane in ipairs(lane_sizes(agent, priority)) do
      place = place + math.min(lane.size, turns)
      if lane.tenant == tenant then turns = turns - 1 end
    end
    if priority == own_priority then return place end
  end
end

local positions = {}
for i, id in ipairs(arg) do positions[i] = position(id) end
return positions
