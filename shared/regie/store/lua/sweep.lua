-- Acts on whatever has fallen due: lapsed leases, graces, deadlines and retention. Every gateway and worker
-- calls it a few times a second, so runs end on time while any process is alive.
-- Returns whether there is more to do.

local BATCH = 100
local more = false

local function due(name, by)
  local ids = call('ZRANGEBYSCORE', name, '-inf', int(by or NOW), 'LIMIT', 0, BATCH)
  more = more or #ids == BATCH
  return ids
end

-- If nobody has swept for a while, Redis was away. Those who could not renew get a whole lease to do
-- so: a process may first have to wait out a connection that has gone silent.
local pulse = tonumber(call('SET', KEY.pulse, int(NOW), 'GET'))
if pulse and NOW - pulse > CONFIG.lease_seconds / 2 then call('SET', KEY.calm, '', 'PX', int(CONFIG.lease_seconds)) end
if call('EXISTS', KEY.calm) == 1 then return false end

-- A run that was inside a model call when its worker died is probably a bystander; one that was running its
-- author's code may be the cause. Past SUSPECT it shares a worker with no other suspect, and at GUILTY it fails.
local BYSTANDER, INVOLVED, SUSPECT, GUILTY = 1, 3, 4, 9

local function take_over(run)
  local blame = (run.blame or 0) + (run.turn_json and not run.suspect and BYSTANDER or INVOLVED)
  update(run, {blame = blame, suspect = blame >= SUSPECT})
  if blame >= GUILTY then fail(run, 'worker_crashed') else requeue(run, 'takeover') end
end

local function ring(run)
  if has_ended(run) then
    erase_run(run)
  elseif run.cancel_at and run.cancel_at <= NOW then
    cancel(run, 'abandoned')
  elseif run.status == 'queued' then
    fail(run, slots_for(run.agent) == 0 and 'no_worker' or 'queue_timeout')
  else
    fail(run, run.status == 'running' and 'run_timeout' or 'confirm_timeout')
  end
end

for _, process in ipairs(due(KEY.alive)) do
  call('HDEL', KEY.processes, process)
  local viewers = call('HRANDFIELD', key(KEY.viewers, process), BATCH)
  for _, viewer in ipairs(viewers) do leave(process, viewer) end
  if #viewers == BATCH then more = true else call('ZREM', KEY.alive, process) end
end

for _, duty in ipairs({{KEY.alarms, ring}, {KEY.leases, take_over}}) do
  for _, id in ipairs(due(duty[1])) do
    local run = find_run(id)
    if run then duty[2](run) else call('ZREM', duty[1], id) end
  end
end

for _, agent in ipairs(due(KEY.agents_seen, NOW - CONFIG.run_retention)) do
  call('HDEL', KEY.agents, agent)
  call('ZREM', KEY.agents_seen, agent)
end

if CONFIG.thread_retention then
  local idle, allowance = key(KEY.threads, SCOPE.fleet), BATCH
  for _, thread in ipairs(due(idle, (NOW - CONFIG.thread_retention) * 1000)) do
    if call('EXISTS', key(KEY.line, thread)) == 1 then
      call('ZADD', idle, int(NOW_US), thread)
    else
      allowance = erase_thread(thread, allowance)
      if allowance == 0 then return true end
    end
  end
end
return more
