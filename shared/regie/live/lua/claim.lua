-- Gives a worker up to `limit` runs under a fresh lease: by priority, then to the tenant that has gone longest
-- without a start, then oldest first.
-- Takes: a `live.leases.Claim`. Returns: a list of `live.leases.Claimed`.
-- Keys: claimed, entries, unarchived, wake

local backoff = require('backoff')
local base = require('base')
local holds = require('holds')
local lanes = require('lanes')
local limits = require('limits')
local pace = require('pace')
local queue = require('queue')
local record = require('record')
local call, int, key = redis.call, base.int, base.key

local SHORT_BYTES, FEW = 16384, 8

-- Of the worker's agents, those that have work, each with its model or ''.
local function agents_with_work(models)
  local agents = {}
  for agent, model in pairs(models) do
    if queue.has_backlog(agent) and not limits.is_paused('agent', agent) then agents[agent] = model end
  end
  return agents
end

-- The agent and the tenant whose turn it is at this priority, if anyone's.
local function next_lane(agents, priority)
  local next_agent, next_tenant, longest
  for agent, model in pairs(agents) do
    local tenant, served = lanes.next_tenant(agent, priority)
    local is_next = tenant and (not longest or served < longest)
    if is_next and (priority ~= 'background' or pace.may_claim(agent, model)) then
      next_agent, next_tenant, longest = agent, tenant, served
    end
  end
  return next_agent, next_tenant
end

-- Holds the run back if it may not start. Returns whether it did. An approved call does not wait for the model.
local function hold_back(run, model)
  local paused = not run.approved and backoff.places_to_wait(run, model)
  if paused then holds.hold(run, paused) elseif queue.user_is_full(run) then queue.park(run) end
  return run.held ~= nil
end

-- The run, with all that Redis has of its history if that is little: its question, and its thread's unarchived runs.
local function with_history(run)
  local ids = run.thread and call('ZRANGEBYSCORE', key('unarchived', run.thread), '(0', '+inf', 'LIMIT', 0, FEW + 1)
  local own, earlier, bytes = key('entries', run.id), {}, run.entry_bytes
  if bytes > SHORT_BYTES or call('LLEN', own) ~= 1 or (ids and #ids > FEW) then return {run = run} end
  for _, id in ipairs(ids or {}) do
    local other = id ~= run.id and record.find(id)
    if other then
      bytes = bytes + (other.entry_bytes or 0)
      if bytes > SHORT_BYTES then return {run = run} end
      local entries = call('LRANGE', key('entries', id), 0, -1)
      earlier[#earlier + 1] = {run = other, entries_json = entries[1] and entries}
    end
  end
  base.spend(0, bytes)
  return {run = run, question_json = call('LINDEX', own, 0), earlier = earlier[1] and earlier}
end

local function take(claim)
  local agents, claimed, ids = agents_with_work(claim.models), {}, {}
  for _, priority in ipairs(lanes.PRIORITIES) do
    local limit = priority == 'background' and claim.background_limit or claim.limit
    while #ids < limit and base.has_time() do
      local agent, tenant = next_lane(agents, priority)
      if not agent then break end
      local run, model = lanes.first(agent, priority, tenant), agents[agent]
      if run and not hold_back(run, model) then
        lanes.note_served(run, #ids)
        require('moves').start(run, claim)
        if run.background then pace.note_claim(run, model) end
        claimed[#claimed + 1], ids[#ids + 1] = with_history(run), run.id
      end
    end
  end
  if not base.has_time() then lanes.wake(claim.worker) end
  return claimed, ids
end

-- What this very claim took before, when its reply was lost.
local function taken_before(claim, ids)
  local claimed = {}
  for id in string.gmatch(ids, '%S+') do
    local run = record.find(id)
    if run and run.lease == claim.lease then claimed[#claimed + 1] = {run = run} end
  end
  return claimed
end

return function(claim)
  local receipt = key('claimed', claim.lease)
  local earlier = call('GET', receipt)
  if earlier then return taken_before(claim, earlier) end

  local claimed, ids = take(claim)
  for agent in pairs(claim.models) do
    if not queue.has_backlog(agent) then call('DEL', key('wake', agent)) end
  end
  if ids[1] then call('SET', receipt, table.concat(ids, ' '), 'PX', int(4 * claim.lease_ms)) end
  return claimed
end
