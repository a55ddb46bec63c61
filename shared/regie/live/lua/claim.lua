-- Gives a worker up to `limit` runs under a fresh lease: by priority, then to the tenant that has gone longest
-- without a start, then oldest first.
-- Takes: a `live.leases.Claim`. Returns: a list of `live.leases.Claimed`.
-- Keys: backoff, claimed, entries, lane, rota, served, unarchived, wake

local base = require('base')
local clock = require('clock')
local limits = require('limits')
local queue = require('queue')
local record = require('record')
local call, int, key = redis.call, base.int, base.key

local SHORT_ENTRY_BYTES = 16384

local function may_start(tenant)
  return not limits.is_paused('tenant', tenant) and limits.running_room(limits.tenant_payer(tenant)) > 0
end

-- The first tenant in a rota that may start a run, and when it was last served.
local function next_in_rota(agent, priority)
  for place = 0, math.huge do
    local turn = call('ZRANGE', key('rota', agent, priority), place, place, 'WITHSCORES')
    if not turn[1] or may_start(turn[1]) then return turn[1], tonumber(turn[2]) end
  end
end

local function next_run(agents, priority)
  local lane, longest
  for agent, state in pairs(agents) do
    if not (priority == 'background' and state.backing_off) then
      local tenant, served = next_in_rota(agent, priority)
      if tenant and (not lane or served < longest) then lane, longest = key('lane', agent, priority, tenant), served end
    end
  end
  return lane and record.find(call('ZRANGE', lane, 0, 0)[1])
end

local function agents_with_work(models)
  local agents = {}
  for agent, model in pairs(models) do
    if queue.has_backlog(agent) and not limits.is_paused('agent', agent) then
      agents[agent] = {backing_off = call('EXISTS', key('backoff', model)) == 1}
    end
  end
  return agents
end

-- The run's question, if it is short and all that Redis has of the history.
local function only_entry(run)
  local entries = key('entries', run.id)
  if run.entry_bytes > SHORT_ENTRY_BYTES or call('LLEN', entries) > 1 then return nil end
  if run.thread and call('ZCARD', key('unarchived', run.thread)) > 1 then return nil end
  return call('LINDEX', entries, 0) or nil
end

local function take(claim)
  local agents, claimed, ids = agents_with_work(claim.models), {}, {}
  for _, priority in ipairs(queue.PRIORITIES) do
    -- A worker takes one suspect at a time, so that the next crash tells which of them is to blame.
    while #ids < claim.limit and not (priority == 'suspect' and claim.has_suspect) do
      local run = next_run(agents, priority)
      if not run then break end
      if queue.user_is_full(run) then
        queue.park(run)
      else
        local served = int(clock.now_us + #ids)
        call('HSET', key('served'), run.tenant, served)
        call('ZADD', key('rota', run.agent, priority), 'XX', served, run.tenant)
        require('moves').start(run, claim)
        claim.has_suspect = claim.has_suspect or run.suspect
        claimed[#claimed + 1], ids[#ids + 1] = {run = run, only_entry_json = only_entry(run)}, run.id
      end
    end
  end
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
