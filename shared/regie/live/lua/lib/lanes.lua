-- The runs that wait for a worker. Each agent has a lane per priority and tenant, and a rota per priority in which
-- tenants take turns.
-- Invariant: a tenant whose lane has runs is in the rota or, while it may start none, benched.
-- Keys: backlog, benched, lane, rota, served, wake

local base = require('base')
local clock = require('clock')
local limits = require('limits')
local record = require('record')
local call, int, key = redis.call, base.int, base.key

-- A 'displaced' run was running already, and lost its worker.
local lanes = {PRIORITIES = {'displaced', 'interactive', 'background'}}

-- Wakes one idle worker of this agent.
function lanes.wake(agent)
  local tokens = key('wake', agent)
  if call('LPUSH', tokens, '') > 64 then call('LTRIM', tokens, 0, 63) end
end

local function join_rota(agent, priority, tenant)
  call('ZADD', key('rota', agent, priority), 'NX', call('HGET', key('served'), tenant) or 0, tenant)
  lanes.wake(agent)
end

function lanes.enter(run)
  call('ZADD', key('lane', run.agent, run.priority, run.tenant), int(run.created_us), run.id)
  join_rota(run.agent, run.priority, run.tenant)
end

function lanes.leave(run)
  local lane = key('lane', run.agent, run.priority, run.tenant)
  call('ZREM', lane, run.id)
  if call('EXISTS', lane) == 0 then call('ZREM', key('rota', run.agent, run.priority), run.tenant) end
end

local function may_start(tenant)
  return not limits.is_paused('tenant', tenant) and limits.running_room(limits.tenant_payer(tenant)) > 0
end

-- The first tenant in a rota that may start a run, and when it was last served. Those before it are benched.
function lanes.next_tenant(agent, priority)
  while base.has_time() do
    local tenant, served = unpack(call('ZRANGE', key('rota', agent, priority), 0, 0, 'WITHSCORES'))
    if not tenant or may_start(tenant) then return tenant, tonumber(served) end
    call('ZREM', key('rota', agent, priority), tenant)
    call('SADD', key('benched', tenant), agent .. ' ' .. priority)
    base.spend(20)
  end
end

-- Returns a tenant to its rotas, if it may start a run again.
function lanes.unbench(tenant)
  local rotas = call('SMEMBERS', key('benched', tenant))
  if not rotas[1] or not may_start(tenant) then return end
  call('DEL', key('benched', tenant))
  for _, rota in ipairs(rotas) do
    local agent, priority = string.match(rota, '(%S+) (%S+)')
    if call('EXISTS', key('lane', agent, priority, tenant)) == 1 then join_rota(agent, priority, tenant) end
  end
end

-- The oldest run of a lane that has any. If its record is missing, it is dropped and there is none this time.
function lanes.first(agent, priority, tenant)
  local id = call('ZRANGE', key('lane', agent, priority, tenant), 0, 0)[1]
  local run = id and record.expect(id)
  if not run then
    lanes.leave({id = id or '', agent = agent, priority = priority, tenant = tenant})
    call('ZREM', key('backlog', agent), id or '')
  end
  return run
end

-- Sends the run's tenant to the end of the rota, as the `number`th that this script serves.
function lanes.note_served(run, number)
  local served = int(clock.now_us + number)
  call('HSET', key('served'), run.tenant, served)
  call('ZADD', key('rota', run.agent, run.priority), 'XX', served, run.tenant)
end

return lanes
