-- The queue. Each agent has a lane per priority and tenant, and a rota per priority in which tenants take
-- turns. Invariant: a run with a `priority` has an arq job, and is in its lane or parked; a tenant is in the
-- rota exactly while its lane has runs.

-- 'suspect' and 'displaced' runs were running already, and lost their worker.
local PRIORITIES = {'suspect', 'displaced', 'interactive', 'background'}
local BEHIND_ALL_OTHERS = 2 ^ 51

local function lane_of(run)
  return key(KEY.lane, run.agent, run.priority, run.tenant)
end

local function wake(agent)
  local tokens = key(KEY.wake, agent)
  if call('LPUSH', tokens, '') > 64 then call('LTRIM', tokens, 0, 63) end
end

local function enter_lane(run)
  call('ZADD', lane_of(run), int(run.created_us), run.id)
  call('ZADD', key(KEY.rota, run.agent, run.priority), 'NX', call('HGET', KEY.served, run.tenant) or 0, run.tenant)
  wake(run.agent)
end

local function leave_lane(run)
  call('ZREM', lane_of(run), run.id)
  if call('EXISTS', lane_of(run)) == 0 then call('ZREM', key(KEY.rota, run.agent, run.priority), run.tenant) end
end

local function user_is_full(run)
  return run.user and running_room(run.tenant, key(SCOPE.owner, run.owner), 'user_') <= 0
end

-- A run whose user is at their limit steps out of the lane, so that it holds up nobody else.
local function park(run)
  leave_lane(run)
  local order = run.priority == 'background' and run.created_us + BEHIND_ALL_OTHERS or run.created_us
  call('ZADD', key(KEY.parked, run.owner), int(order), run.id)
end

-- One run for each agent, since any of them may be paused or have no worker. Its start lets in the next.
local function unpark_next(run)
  if not run.user or user_is_full(run) then return end
  local parked, agents = key(KEY.parked, run.owner), {}
  for _, id in ipairs(call('ZRANGE', parked, 0, DEFAULT_LIMITS.user_max_queued - 1)) do
    local agent = call('HGET', key(KEY.run, id), 'agent')
    if not agents[agent] then
      agents[agent] = true
      call('ZREM', parked, id)
      enter_lane(find_run(id))
    end
  end
end

local function enqueue(run, priority, wait_until)
  wait_until = wait_until or NOW + (run.background and CONFIG.background_queue_timeout or CONFIG.queue_timeout)
  priority = priority or run.background and 'background' or 'interactive'
  set_alarm(run, {priority = priority, enqueued = NOW, wait_until = wait_until, deadline = wait_until})
  call('SET', key(KEY.job, run.id), int(NOW))
  call('ZADD', key(KEY.backlog, run.agent), int(NOW), run.id)
  enter_lane(run)
end

local function dequeue(run)
  leave_lane(run)
  if run.user then call('ZREM', key(KEY.parked, run.owner), run.id) end
  call('ZREM', key(KEY.backlog, run.agent), run.id)
  update(run, {priority = false})
end

local function is_paused(scope)
  return call('SISMEMBER', KEY.paused, scope) == 1
end

local function slots_for(agent)
  local slots = 0
  for _, json in ipairs(call('HVALS', KEY.processes)) do
    local process = cjson.decode(json)
    for _, name in ipairs(process.agents) do
      if name == agent and not process.draining then slots = slots + process.slots end
    end
  end
  return slots
end

-- How many more of this agent's runs the workers could start at once.
local function free_slots(run)
  local agent = key(SCOPE.agent, run.agent)
  if is_paused(agent) or is_paused(key(SCOPE.tenant, run.tenant)) then return 0 end
  return slots_for(run.agent) - how_many(agent, 'running')
end
