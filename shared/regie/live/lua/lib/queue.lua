-- The queue, in which a run waits from its admission, or from its turn in its thread, until a worker claims it.
-- Invariant: a run with a `priority` is in its agent's backlog, and in its lane or held.
-- Keys: backlog, parked, processes

local base = require('base')
local clock = require('clock')
local holds = require('holds')
local lanes = require('lanes')
local limits = require('limits')
local record = require('record')
local settings = require('settings')
local call, int, key = redis.call, base.int, base.key

local queue = {}

function queue.has_backlog(agent)
  return call('EXISTS', key('backlog', agent)) == 1
end

-- `places` are those in which it is held, if any.
function queue.enqueue(run, priority, wait_until, places)
  local is_patient = run.background or run.detached or run.approved or run.parent
  local timeout = is_patient and settings.background_queue_timeout or settings.queue_timeout
  run.priority = priority or run.background and not run.approved and 'background' or 'interactive'
  run.enqueued = clock.now
  run.wait_until = wait_until or clock.now + timeout
  run.deadline = run.wait_until
  record.set_alarm(run)
  call('ZADD', key('backlog', run.agent), int(clock.now), run.id)
  if places then holds.hold(run, places) else lanes.enter(run) end
end

function queue.dequeue(run)
  if run.held then holds.drop(run) else lanes.leave(run) end
  call('ZREM', key('backlog', run.agent), run.id)
  run.priority = nil
end

function queue.user_is_full(run)
  return run.user and limits.running_room(limits.user_payer(run)) <= 0
end

-- A user has a line for each agent, since any agent may be paused or have no worker.
local function user_line(owner, agent)
  return 'limit:' .. owner .. ':' .. agent
end

-- Holds a run back while its user is at their limit.
function queue.park(run)
  holds.hold(run, {holds.place(run, user_line(run.owner, run.agent), run.created_us)})
  call('SADD', key('parked', run.owner), run.agent)
end

-- Lets the first of a user's line go if they have room. Its start lets in the next.
function queue.review_parked(line)
  holds.review(line, function(run)
    if not queue.user_is_full(run) then holds.release(run) end
  end)
  local owner, agent = string.match(line, ':(%w+):(.*)')
  if not holds.any({line}) then call('SREM', key('parked', owner), agent) end
end

-- Lets in whatever a limit was holding back behind this run.
function queue.make_room(run)
  lanes.unbench(run.tenant)
  for _, agent in ipairs(run.user and call('SMEMBERS', key('parked', run.owner)) or {}) do
    queue.review_parked(user_line(run.owner, agent))
  end
end

local slots_of = {}

-- The slots of all the workers that take this agent's runs.
function queue.slots(agent)
  if slots_of[agent] then return slots_of[agent] end
  local slots = 0
  for _, json in ipairs(call('HVALS', key('processes'))) do
    base.spend(5, 3 * #json)
    local process = cjson.decode(json)
    for _, name in ipairs(process.agents) do
      if name == agent and not process.draining then slots = slots + process.slots end
    end
  end
  slots_of[agent] = slots
  return slots
end

function queue.is_paused(run)
  return limits.is_paused('agent', run.agent) or limits.is_paused('tenant', run.tenant)
end

-- How many more runs like this one the workers could start at once.
function queue.free_slots(run)
  if queue.is_paused(run) then return 0 end
  return queue.slots(run.agent) - limits.count(limits.scope('agent', run.agent), 'running')
end

return queue
