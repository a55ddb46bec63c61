-- Finds each run's place in the queue, from 1, as things stand; 0 for a run that is not waiting for a worker.
-- Takes: a list of runs. Returns: a list of places.
-- Keys: lane, line, parked, rota, run

local base = require('base')
local queue = require('queue')
local call, key = redis.call, base.key

local sizes = {}

local function lane_sizes(agent, priority)
  local rota = key('rota', agent, priority)
  if not sizes[rota] then
    sizes[rota] = {}
    for i, tenant in ipairs(call('ZRANGE', rota, 0, -1)) do
      sizes[rota][i] = {tenant = tenant, size = call('ZCARD', key('lane', agent, priority, tenant))}
    end
  end
  return sizes[rota]
end

local function position(id)
  local fields = call('HMGET', key('run', id), 'status', 'agent', 'priority', 'tenant', 'owner', 'thread')
  local status, agent, own_priority, tenant, owner, thread = unpack(fields)
  if status ~= 'queued' then return 0 end
  if not own_priority then return call('LPOS', key('line', thread), id) end
  local rank = call('ZRANK', key('lane', agent, own_priority, tenant), id)
  if not rank then return call('ZRANK', key('parked', owner), id) + 1 end

  local place = 0
  for _, priority in ipairs(queue.PRIORITIES) do
    -- Tenants up to its own in the rota get rank + 1 turns first, and those after it one fewer.
    local turns = priority == own_priority and rank + 1 or math.huge
    for _, lane in ipairs(lane_sizes(agent, priority)) do
      place = place + math.min(lane.size, turns)
      if lane.tenant == tenant then turns = turns - 1 end
    end
    if priority == own_priority then return place end
  end
end

return function(ids)
  local positions = {}
  for i, id in ipairs(ids) do positions[i] = position(id) end
  return positions
end
