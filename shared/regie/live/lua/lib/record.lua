-- A run's record, as a table with the fields of `live.records.Run`.
-- A script reads it once and changes it by assignment. What has changed is saved when the script ends.
-- Keys: alarms, dropped, entries, run, text

local base = require('base')
local FIELDS = require('python.run_fields')
local TRANSITIONS = require('python.transitions')
local call, int, key = redis.call, base.int, base.key

local record = {}
local runs, as_stored = {}, {}

function record.find(id)
  if runs[id] then return runs[id] end
  local flat, run, stored, bytes = call('HGETALL', key('run', id)), {}, {}, 0
  for i = 1, #flat, 2 do
    local name, value = flat[i], flat[i + 1]
    local kind = FIELDS[name]
    bytes = bytes + #value
    if kind == 'number' then value = tonumber(value) elseif kind == 'boolean' then value = true end
    run[name], stored[name] = value, value
  end
  base.spend(run.id and 30 or 5, bytes)
  if not run.id then return nil end
  runs[id], as_stored[id] = run, stored
  return run
end

-- Like `find`, for a run that a list still names. The next sweep reports one that is missing.
function record.expect(id)
  local run = record.find(id)
  if not run then call('SADD', key('dropped'), id) end
  return run
end

function record.create(run)
  runs[run.id], as_stored[run.id] = run, {}
end

function record.delete(id)
  runs[id] = nil
  call('UNLINK', key('run', id))
end

-- Returns what is wrong with a field that it left out, if any.
local function save(id, run, stored)
  local name_of_record, set, unset, fault = key('run', id), {}, {}, nil
  if run.ended and not stored.ended then
    -- Written anew, now without its long fields, it takes a third of the memory.
    call('DEL', name_of_record)
    stored = {}
  end
  for name, value in pairs(run) do
    if value and value ~= stored[name] then
      if type(value) == FIELDS[name] then
        set[#set + 1] = name
        set[#set + 1] = value == true and '1' or type(value) == 'number' and int(value) or value
      else
        fault = 'a run has no ' .. type(value) .. ' named ' .. name
      end
    end
  end
  for name in pairs(stored) do
    if not run[name] then unset[#unset + 1] = name end
  end
  if set[1] then call('HSET', name_of_record, unpack(set)) end
  if unset[1] then call('HDEL', name_of_record, unpack(unset)) end
  return fault
end

base.defer(function()
  local fault
  for id, run in pairs(runs) do fault = save(id, run, as_stored[id]) or fault end
  if fault then error(fault) end
end)

function record.has_ended(run)
  return not TRANSITIONS[run.status]
end

-- When the run is to be cancelled for want of a viewer, if ever. An approved call runs to its end first.
function record.abandoned_at(run)
  return not run.approved and run.cancel_at or math.huge
end

-- Has the sweep look at the run at its `deadline` or when it is abandoned, whichever comes first.
function record.set_alarm(run)
  local at = math.min(run.deadline or math.huge, record.abandoned_at(run))
  if at < math.huge then call('ZADD', key('alarms'), int(at), run.id) else call('ZREM', key('alarms'), run.id) end
end

-- Appends to the run's part of the history.
function record.add_entry(run, entry_json)
  call('RPUSH', key('entries', run.id), entry_json)
  base.spend(5, #entry_json)
  run.entry_bytes = (run.entry_bytes or 0) + #entry_json
end

-- A copy of the record for Python, with the text of its finished turns.
function record.with_text(run)
  local copy = {text = call('GET', key('text', run.id)) or ''}
  for name, value in pairs(run) do copy[name] = value or nil end
  return copy
end

return record
