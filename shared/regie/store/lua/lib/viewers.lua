-- Viewers, counted across gateways. Invariant: an interactive run that is queued or running has a viewer or
-- a `cancel_at`; while it has the latter, no model call or tool starts.

-- How long a client whose gateway went away has to come back through another, whatever its grace.
local TIME_TO_RECONNECT = 10000

local function set_gateways(run)
  local gateways = call('HKEYS', key(KEY.audience, run.id))
  update(run, {gateways = gateways[1] and table.concat(gateways, ' ') or false})
end

local function is_viewing(viewer)
  return call('HEXISTS', key(KEY.viewers, viewer.gateway), viewer.id) == 1
end

local function join(run, viewer)
  if is_viewing(viewer) then return end
  local place = {run.id}
  for _, payer in ipairs(payers_of(run)) do
    call('SADD', key(KEY.streams, payer.scope), viewer.id)
    place[#place + 1] = payer.scope
  end
  call('HSET', key(KEY.viewers, viewer.gateway), viewer.id, table.concat(place, ' '))
  call('ZADD', KEY.alive, 'NX', int(NOW + CONFIG.lease_seconds), viewer.gateway)
  if call('HINCRBY', key(KEY.audience, run.id), viewer.gateway, 1) == 1 then set_gateways(run) end
  if run.cancel_at or run.hold_until then set_alarm(run, {cancel_at = false, hold_until = false}) end
end

local function begin_grace(run)
  local cancel_at = math.max(NOW + run.grace, run.hold_until or 0)
  if cancel_at <= NOW then cancel(run, 'abandoned') else set_alarm(run, {cancel_at = cancel_at}) end
end

-- A viewer that is `moving` was sent away by a draining gateway, and is expected back.
local function leave(gateway, viewer, moving)
  local place = call('HGET', key(KEY.viewers, gateway), viewer)
  if not place then return end
  call('HDEL', key(KEY.viewers, gateway), viewer)
  local words = string.gmatch(place, '%S+')
  local id = words()
  for scope in words do call('SREM', key(KEY.streams, scope), viewer) end
  local run = find_run(id)
  if call('HINCRBY', key(KEY.audience, id), gateway, -1) <= 0 then
    call('HDEL', key(KEY.audience, id), gateway)
    if run then set_gateways(run) end
  end
  if not run or run.background or run.status == 'waiting' or has_ended(run) then return end
  if moving then update(run, {hold_until = NOW + TIME_TO_RECONNECT}) else count('disconnects', run.agent) end
  if not run.gateways then begin_grace(run) end
end
