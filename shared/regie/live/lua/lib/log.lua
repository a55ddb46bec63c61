-- A run's event log. Frames are numbered, stored and published in one step, so the log and pub/sub never differ.
--
-- A script publishes one message per process. For a gateway it holds, for each append and separated by NULs
-- (which JSON cannot contain): the run, the number before the frames, their last number, and the frames.
-- Keys: audience, channel, log

local base = require('base')
local call, int, key = redis.call, base.int, base.key

local log = {}
local unsent = {}
local NO_FRAMES = '\0' .. '0\0' .. '0\0'

function log.send(process, message)
  local messages = unsent[process]
  if messages then messages[#messages + 1] = message else unsent[process] = {message} end
end

base.defer(function()
  for process, messages in pairs(unsent) do call('PUBLISH', key('channel', process), table.concat(messages, '\0')) end
end)

-- Appends `events`, which are frames without their ids. Of the run it needs only id, seq and gateways.
function log.append(run, events)
  local id, before, last = run.id, int(run.seq), nil
  for i = 1, #events do
    last = int(run.seq + i)
    events[i] = 'id: ' .. id .. ':' .. last .. '\n' .. events[i]
  end
  local frames = events[2] and table.concat(events) or events[1]
  call('XADD', key('log', id), last, 'f', frames)
  base.spend(10, #frames)
  run.seq = run.seq + #events
  if run.gateways then
    local message = id .. '\0' .. before .. '\0' .. last .. '\0' .. frames
    for gateway in string.gmatch(run.gateways, '%S+') do log.send(gateway, message) end
  end
end

function log.emit(run, name, data)
  log.append(run, {'event: ' .. name .. '\ndata: ' .. cjson.encode(data) .. '\n\n'})
end

-- Tells the run's gateways that it waits again, by an append of no frames.
function log.nudge(run)
  for gateway in string.gmatch(run.gateways or '', '%S+') do log.send(gateway, run.id .. NO_FRAMES) end
end

-- Tells the gateways that follow a thread of a new run.
function log.nudge_thread(thread)
  for _, gateway in ipairs(call('HKEYS', key('audience', thread))) do log.send(gateway, thread .. NO_FRAMES) end
end

-- The text that was sent after event `seq`.
function log.text_since(run, seq)
  local pieces = {}
  for _, entry in ipairs(call('XRANGE', key('log', run.id), int(seq + 1), '+')) do
    base.spend(3, #entry[2][2])
    for data in string.gmatch(entry[2][2], '\nevent: text\ndata: ([^\n]*)') do
      pieces[#pieces + 1] = cjson.decode(data).text
    end
  end
  return table.concat(pieces)
end

return log
