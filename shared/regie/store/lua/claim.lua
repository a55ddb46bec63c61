-- Gives a worker up to `limit` runs under a fresh lease: by priority, then to the tenant that has gone longest
-- without a start, then oldest first.
-- arg: store.leases.Claim. Returns the runs' records.

local claimed, receipt = {}, key(KEY.claimed, arg.lease)

local earlier = call('GET', receipt)
if earlier then
  for id in string.gmatch(earlier, '%S+') do
    local run = find_run(id)
    if run and run.lease == arg.lease then claimed[#claimed + 1] = run end
  end
  return claimed
end

local function may_start(tenant)
  local scope = key(SCOPE.tenant, tenant)
  return not is_paused(scope) and running_room(tenant, scope, '') > 0
end

local function next_in_rota(agent, priority)
  for place = 0, math.huge do
    local turn = call('ZRANGE', key(KEY.rota, agent, priority), place, place, 'WITHSCORES')
    if not turn[1] or may_start(turn[1]) then return turn[1], tonumber(turn[2]) end
  end
end

local agents = {}
for agent, model in pairs(arg.models) do
  if call('EXISTS', key(KEY.backlog, agent)) == 1 and not is_paused(key(SCOPE.agent, agent)) then
    agents[agent] = {resting = call('EXISTS', key(KEY.backoff, model)) == 1}
  end
end

local function next_run(priority)
  local lane, longest
  for agent, state in pairs(agents) do
    if not (priority == 'background' and state.resting) then
      local tenant, served = next_in_rota(agent, priority)
      if tenant and (not lane or served < longest) then lane, longest = key(KEY.lane, agent, priority, tenant), served end
    end
  end
  return lane and find_run(call('ZRANGE', lane, 0, 0)[1])
end

local ids = {}
for _, priority in ipairs(PRIORITIES) do
  -- A worker takes one suspect at a time, so that the next crash tells which of them is to blame.
  while #ids < arg.limit and not (priority == 'suspect' and arg.has_suspect) do
    local run = next_run(priority)
    if not run then break end
    if user_is_full(run) then
      park(run)
    else
      local served = int(NOW_US + #ids)
      call('HSET', KEY.served, run.tenant, served)
      call('ZADD', key(KEY.rota, run.agent, priority), 'XX', served, run.tenant)
      start(run, arg.worker, arg.lease)
      local history = key(KEY.history, run.history)
      if run.short_question and call('LLEN', history) == 1 then run.only_entry_json = call('LINDEX', history, 0) end
      arg.has_suspect = arg.has_suspect or run.suspect
      claimed[#claimed + 1], ids[#ids + 1] = run, run.id
    end
  end
end

for agent in pairs(arg.models) do
  if call('EXISTS', key(KEY.backlog, agent)) == 0 then call('DEL', key(KEY.wake, agent)) end
end
if ids[1] then call('SET', receipt, table.concat(ids, ' '), 'PX', int(4 * CONFIG.lease_seconds)) end
return claimed
