-- Viewers, counted across gateways. Invariant: an interactive run that is queued or running has a viewer or
-- a `cancel_at`; while it has the latter, no model call starts, and no tool but an approved one.
-- Keys: alive, audience, streams, viewers

local base = require('base')
local clock = require('clock')
local limits = require('limits')
local metrics = require('metrics')
local record = require('record')
local settings = require('settings')
local call, int, key = redis.call, base.int, base.key

local viewers = {}

-- How long a client whose gateway went away has to come back through another, whatever its grace.
local TIME_TO_RECONNECT = 10000

local function set_gateways(run)
  local gateways = call('HKEYS', key('audience', run.id))
  run.gateways = gateways[1] and table.concat(gateways, ' ') or nil
end

-- `viewer` is a `live.viewers.ViewerId`.
function viewers.has(viewer)
  return call('HEXISTS', key('viewers', viewer.gateway), viewer.name) == 1
end

-- `run` may stand for a thread, with its id and its owner.
function viewers.join(run, viewer)
  if viewers.has(viewer) then return end
  local place = {run.id}
  for _, payer in ipairs(viewer.rides and {} or limits.payers(run)) do
    call('SADD', key('streams', payer.scope), viewer.name)
    place[#place + 1] = payer.scope
  end
  call('HSET', key('viewers', viewer.gateway), viewer.name, table.concat(place, ' '))
  call('ZADD', key('alive'), 'NX', int(clock.now + settings.lease), viewer.gateway)
  if call('HINCRBY', key('audience', run.id), viewer.gateway, 1) == 1 then set_gateways(run) end
  if (run.cancel_at or run.hold_until) and not run.parent then
    run.cancel_at, run.hold_until = nil, nil
    record.set_alarm(run)
  end
end

local function begin_grace(run)
  run.cancel_at = math.max(clock.now + run.grace, run.hold_until or 0)
  if record.abandoned_at(run) <= clock.now and base.has_time() then return require('moves').cancel(run, 'abandoned') end
  record.set_alarm(run)
end

-- A viewer that is `moving` was sent away by a draining gateway, and is expected back.
function viewers.leave(gateway, viewer, moving)
  local place = call('HGET', key('viewers', gateway), viewer)
  if not place then return end
  call('HDEL', key('viewers', gateway), viewer)
  local words = string.gmatch(place, '%S+')
  local id = words()
  for scope in words do call('SREM', key('streams', scope), viewer) end
  local run = record.find(id)
  if call('HINCRBY', key('audience', id), gateway, -1) <= 0 then
    call('HDEL', key('audience', id), gateway)
    if run then set_gateways(run) end
  end
  if not run or run.background or run.detached or run.parent then return end
  if run.status == 'waiting' or record.has_ended(run) then return end
  if moving then run.hold_until = clock.now + TIME_TO_RECONNECT else metrics.count('disconnects', run.agent) end
  if not run.gateways then begin_grace(run) end
end

return viewers
