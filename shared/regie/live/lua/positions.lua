-- Finds where each run waits and why, as things stand.
-- Takes: a list of runs. Returns: a `live.viewers.Position` for as many of them as it has the time for.
-- Keys: held, lane, line, paced, rota, run

local base = require('base')
local lanes = require('lanes')
local limits = require('limits')
local queue = require('queue')
local call, key = redis.call, base.key

local FIELDS = {'status', 'agent', 'priority', 'tenant', 'owner', 'user', 'thread', 'held', 'children'}
-- Past so many tenants in a rota, the others' lanes are taken to be like these.
local SAMPLE = 50

local rotas = {}

local function rota_of(agent, priority)
  local name = key('rota', agent, priority)
  if not rotas[name] then
    rotas[name] = {name = name, tenants = call('ZCARD', name)}
    for i, tenant in ipairs(call('ZRANGE', name, 0, SAMPLE - 1)) do
      rotas[name][i] = call('ZCARD', key('lane', agent, priority, tenant))
    end
  end
  return rotas[name]
end

-- How many runs the first `tenants` of a rota start in so many turns each.
local function starts(rota, tenants, turns)
  local sum, known = 0, math.min(tenants, #rota)
  for i = 1, known do sum = sum + math.min(rota[i], turns) end
  return known > 0 and sum * tenants / known or 0
end

local function place_in_lane(run)
  local rank, place = call('ZRANK', key('lane', run.agent, run.priority, run.tenant), run.id) or 0, 1
  for _, priority in ipairs(lanes.PRIORITIES) do
    local rota = rota_of(run.agent, priority)
    if priority == run.priority then
      local before = call('ZRANK', rota.name, run.tenant)
      if not before then return rank + 1 end
      -- Every tenant has `rank` turns first, and those before its own one more.
      local last_round = starts(rota, before, rank + 1) - starts(rota, before, rank)
      return math.max(math.floor(place + starts(rota, rota.tenants, rank) + last_round + 0.5), rank + 1)
    end
    place = place + starts(rota, rota.tenants, math.huge)
  end
end

local function reason_in_lane(run)
  if queue.is_paused(run) then return 'paused' end
  if queue.user_is_full(run) or limits.running_room(limits.tenant_payer(run.tenant)) <= 0 then return 'limit' end
  return run.priority == 'background' and call('EXISTS', key('paced', run.agent)) == 1 and 'provider' or 'worker'
end

local function in_thread(run)
  local line = key('line', run.thread)
  local is_asking = call('HGET', key('run', call('LINDEX', line, 0) or ''), 'status') == 'waiting'
  local place = math.max(call('LPOS', line, run.id) or 1, 1)
  base.spend(place / 30)
  return {place, is_asking and 'approval' or 'thread'}
end

local position

-- A parent waits as its first child does, unless one of them is at work.
local function of_children(children)
  local first
  for id in string.gmatch(children, '%S+') do
    local found = position(id)
    if found[1] == 0 and redis.call('HGET', key('run', id), 'status') == 'running' then return {0, 'children'} end
    first = first or found[1] > 0 and found
  end
  return first or {0, 'children'}
end

function position(id)
  local run = {id = id}
  for i, value in ipairs(call('HMGET', key('run', id), unpack(FIELDS))) do run[FIELDS[i]] = value or nil end
  base.spend(run.status == 'queued' and 30 or 8)
  if run.status == 'running' and run.children then return of_children(run.children) end
  if run.status ~= 'queued' then return {0, run.status and 'none' or 'lost'} end
  if not run.priority then return in_thread(run) end
  if not run.held then return {place_in_lane(run), reason_in_lane(run)} end
  local line, reason = string.match(run.held, '((%a+)%S+)$')
  return {(call('ZRANK', key('held', line), id) or 0) + 1, reason}
end

return function(ids)
  local positions = {}
  for i, id in ipairs(ids) do
    if not base.has_time() then break end
    positions[i] = position(id)
  end
  return positions
end
