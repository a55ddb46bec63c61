-- The queue. Each agent has a lane per priority and tenant, and a rota per priority in which tenants take turns.
-- Invariant: a run with a `priority` is in its agent's backlog, and in its lane or parked; a tenant is in the
-- rota exactly while its lane has runs.
-- Keys: backlog, lane, parked, processes, rota, run, served, wake

local base = require('base')
local clock = require('clock')
local limits = require('limits')
local record = require('record')
local settings = require('settings')
local DEFAULT_LIMITS = require('python.default_limits')
local call, int, key = redis.call, base.int, base.key

-- 'suspect' and 'displaced' runs were running already, and lost their worker.
local queue = {PRIORITIES = {'suspect', 'displaced', 'interactive', 'background'}}
local BEHIND_ALL_OTHERS = 2 ^ 51

-- Wakes one idle worker of this agent.
function queue.wake(agent)
  local tokens = key('wake', agent)
  if call('LPUSH', tokens, '') > 64 then call('LTRIM', tokens, 0, 63) end
end

function queue.has_backlog(agent)
  return call('EXISTS', key('backlog', agent)) == 1
end

local function enter_lane(run)
  call('ZADD', key('lane', run.agent, run.priority, run.tenant), int(run.created_us), run.id)
  call('ZADD', key('rota', run.agent, run.priority), 'NX', call('HGET', key('served'), run.tenant) or 0, run.tenant)
  queue.wake(run.agent)
end

local function leave_lane(run)
  local lane = key('lane', run.agent, run.priority, run.tenant)
  call('ZREM', lane, run.id)
  if call('EXISTS', lane) == 0 then call('ZREM', key('rota', run.agent, run.priority), run.tenant) end
end

function queue.user_is_full(run)
  return run.user and limits.running_room(limits.user_payer(run)) <= 0
end

-- Takes a run out of its lane while its user is at their limit, so that it holds up nobody else.
function queue.park(run)
  leave_lane(run)
  local order = run.priority == 'background' and run.created_us + BEHIND_ALL_OTHERS or run.created_us
  call('ZADD', key('parked', run.owner), int(order), run.id)
end

-- Returns to their lanes the next parked runs of this run's user: one for each agent, since any agent may be
-- paused or have no worker. Its start lets in the next.
function queue.unpark_next(run)
  if not run.user or queue.user_is_full(run) then return end
  local parked, agents = key('parked', run.owner), {}
  for _, id in ipairs(call('ZRANGE', parked, 0, DEFAULT_LIMITS.user_max_queued - 1)) do
    local agent = call('HGET', key('run', id), 'agent')
    if not agents[agent] then
      agents[agent] = true
      call('ZREM', parked, id)
      enter_lane(record.find(id))
    end
  end
end

function queue.enqueue(run, priority, wait_until)
  local timeout = run.background and settings.background_queue_timeout or settings.queue_timeout
  run.priority = priority or run.background and 'background' or 'interactive'
  run.enqueued, run.wait_until = clock.now, wait_until or clock.now + timeout
  run.deadline = run.wait_until
  record.set_alarm(run)
  call('ZADD', key('backlog', run.agent), int(clock.now), run.id)
  enter_lane(run)
end

function queue.dequeue(run)
  leave_lane(run)
  if run.user then call('ZREM', key('parked', run.owner), run.id) end
  call('ZREM', key('backlog', run.agent), run.id)
  run.priority = nil
end

-- The slots of all the workers that take this agent's runs.
function queue.slots(agent)
  local slots = 0
  for _, json in ipairs(call('HVALS', key('processes'))) do
    local process = cjson.decode(json)
    for _, name in ipairs(process.agents) do
      if name == agent and not process.draining then slots = slots + process.slots end
    end
  end
  return slots
end

-- How many more runs like this one the workers could start at once.
function queue.free_slots(run)
  if limits.is_paused('agent', run.agent) or limits.is_paused('tenant', run.tenant) then return 0 end
  return queue.slots(run.agent) - limits.count(limits.scope('agent', run.agent), 'running')
end

return queue
