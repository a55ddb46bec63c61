-- Acts on whatever has fallen due: lapsed leases, graces, deadlines and chores. Every gateway and worker calls it a
-- few times a second, so runs end on time while any process is alive.
-- Takes: nothing. Returns: a `live.fleet.Swept`.
-- Keys: agents, agents_seen, alarms, alive, chores, dropped, last_sweep, leases, processes, reconnecting, viewers

local base = require('base')
local clock = require('clock')
local settings = require('settings')
local call, int, key = redis.call, base.int, base.key

local BATCH = 100
local more = false

local function for_each_due(name, act, by)
  local members = call('ZRANGEBYSCORE', name, '-inf', int(by or clock.now), 'LIMIT', 0, BATCH)
  more = more or #members == BATCH
  for _, member in ipairs(members) do
    if base.has_time() then act(member) end
  end
end

-- If nobody has swept for a while, Redis was away. Those who could not renew get a whole lease to do so: a
-- process may first have to wait out a connection that has gone silent.
local function processes_are_reconnecting()
  local last = tonumber(call('SET', key('last_sweep'), int(clock.now), 'GET'))
  if last and clock.now - last > settings.lease / 2 then
    call('SET', key('reconnecting'), '', 'PX', int(settings.lease))
  end
  return call('EXISTS', key('reconnecting')) == 1
end

local function drop_process(process)
  call('HDEL', key('processes'), process)
  while base.has_time() do
    local viewer = call('HRANDFIELD', key('viewers', process))
    if not viewer then return call('ZREM', key('alive'), process) end
    require('viewers').leave(process, viewer)
    base.spend(25)
  end
end

local function take_over(run, moves)
  if require('crashes').blame(run) then moves.fail(run, 'worker_crashed') else moves.requeue(run, 'takeover') end
end

local function end_overdue(run, moves)
  if require('record').abandoned_at(run) <= clock.now then
    moves.cancel(run, 'abandoned')
  elseif run.status ~= 'queued' then
    moves.fail(run, run.status == 'running' and 'run_timeout' or 'confirm_timeout')
  elseif run.held then
    moves.fail(run, 'queue_timeout', ' It was held back by the ' .. string.match(run.held, '%a+') .. '.')
  else
    moves.fail(run, require('queue').slots(run.agent) == 0 and 'no_worker' or 'queue_timeout')
  end
end

local function for_each_due_run(name, act)
  for_each_due(name, function(id)
    local run = require('record').expect(id)
    if run then act(run, require('moves')) else call('ZREM', name, id) end
  end)
end

local CHORES = {
  benched = function(chore) require('lanes').unbench(string.match(chore, ':(.*)')) end,
  budget = function(chore) require('budgets').review(chore) end,
  family = function(chore) require('family').review(chore) end,
  grant = function(chore) require('budgets').expire_grant(chore) end,
  limit = function(chore) require('queue').review_parked(chore) end,
  provider = function(chore) require('backoff').review(chore) end,
  thread = function(chore) require('threads').review(chore) end,
}

local function do_chore(chore)
  call('ZREM', key('chores'), chore)
  CHORES[string.match(chore, '%a+')](chore)
  base.spend(20)
end

local function retire(agent)
  call('HDEL', key('agents'), agent)
  call('ZREM', key('agents_seen'), agent)
end

return function()
  if processes_are_reconnecting() then return {more = false} end
  for_each_due(key('alive'), drop_process)
  for_each_due_run(key('alarms'), end_overdue)
  for_each_due_run(key('leases'), take_over)
  for_each_due(key('chores'), do_chore)
  for_each_due(key('agents_seen'), retire, clock.now - settings.lease - settings.run_retention)
  return {more = more or not base.has_time(), dropped = call('SPOP', key('dropped'), BATCH)}
end
