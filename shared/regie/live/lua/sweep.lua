-- Acts on whatever has fallen due: lapsed leases, graces and deadlines. Every gateway and worker calls it a few
-- times a second, so runs end on time while any process is alive.
-- Takes: nothing. Returns: whether there is more to do.
-- Keys: agents, agents_seen, alarms, alive, last_sweep, leases, processes, reconnecting, viewers

local base = require('base')
local clock = require('clock')
local settings = require('settings')
local call, int, key = redis.call, base.int, base.key

local BATCH = 100
local more = false

local function due(name, by)
  local ids = call('ZRANGEBYSCORE', name, '-inf', int(by or clock.now), 'LIMIT', 0, BATCH)
  more = more or #ids == BATCH
  return ids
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
  local viewers = call('HRANDFIELD', key('viewers', process), BATCH)
  for _, viewer in ipairs(viewers) do require('viewers').leave(process, viewer) end
  if #viewers == BATCH then more = true else call('ZREM', key('alive'), process) end
end

-- A run that was inside a model call when its worker died is probably a bystander; one that was running its
-- author's code may be the cause. Past SUSPECT it shares a worker with no other suspect, and at GUILTY it fails.
local BYSTANDER, INVOLVED, SUSPECT, GUILTY = 1, 3, 4, 9

local function take_over(run, moves)
  run.blame = (run.blame or 0) + (run.turn_json and not run.suspect and BYSTANDER or INVOLVED)
  run.suspect = run.blame >= SUSPECT or nil
  if run.blame >= GUILTY then moves.fail(run, 'worker_crashed') else moves.requeue(run, 'takeover') end
end

local function end_overdue(run, moves)
  if run.cancel_at and run.cancel_at <= clock.now then
    moves.cancel(run, 'abandoned')
  elseif run.status == 'queued' then
    moves.fail(run, require('queue').slots(run.agent) == 0 and 'no_worker' or 'queue_timeout')
  else
    moves.fail(run, run.status == 'running' and 'run_timeout' or 'confirm_timeout')
  end
end

local function for_each_due_run(name, act)
  for _, id in ipairs(due(name)) do
    local run = require('record').find(id)
    if run then act(run, require('moves')) else call('ZREM', name, id) end
  end
end

return function()
  if processes_are_reconnecting() then return false end
  for _, process in ipairs(due(key('alive'))) do drop_process(process) end
  for_each_due_run(key('alarms'), end_overdue)
  for_each_due_run(key('leases'), take_over)
  for _, agent in ipairs(due(key('agents_seen'), clock.now - settings.run_retention)) do
    call('HDEL', key('agents'), agent)
    call('ZREM', key('agents_seen'), agent)
  end
  return more
end
