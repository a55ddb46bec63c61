-- The event log. Frames are numbered, stored and published in one step, so the log and pub/sub never differ.
--
-- A script publishes one message per process. For a gateway it holds, for each append and separated by NULs
-- (which JSON cannot contain): the run, the number before the frames, their last number, and the frames.

local outbox = {}

local function send(process, message)
  local messages = outbox[process]
  if messages then messages[#messages + 1] = message else outbox[process] = {message} end
end

local function publish()
  for process, messages in pairs(outbox) do
    call('PUBLISH', key(KEY.channel, process), table.concat(messages, '\0'))
  end
end

-- `events` are frames without their ids. This is the hot path: it reads only id, seq and gateways.
local function append(run, events)
  local id, before, last = run.id, int(run.seq), nil
  for i = 1, #events do
    last = int(run.seq + i)
    events[i] = 'id: ' .. id .. ':' .. last .. '\n' .. events[i]
  end
  local frames = events[2] and table.concat(events) or events[1]
  call('XADD', KEY.log .. ':' .. id, last, 'f', frames)
  update(run, {seq = run.seq + #events})
  if run.gateways then
    local message = id .. '\0' .. before .. '\0' .. last .. '\0' .. frames
    for gateway in string.gmatch(run.gateways, '%S+') do send(gateway, message) end
  end
end

local function emit(run, name, data)
  append(run, {'event: ' .. name .. '\ndata: ' .. cjson.encode(data) .. '\n\n'})
end

-- The text sent after event `seq`.
local function text_since(run, seq)
  local pieces = {}
  for _, entry in ipairs(call('XRANGE', key(KEY.log, run.id), int(seq + 1), '+')) do
    for escaped in string.gmatch(entry[2][2], '\nevent: text\ndata: {"text":"([^\n]*)"}\n') do
      pieces[#pieces + 1] = escaped
    end
  end
  return cjson.decode('"' .. table.concat(pieces) .. '"')
end
