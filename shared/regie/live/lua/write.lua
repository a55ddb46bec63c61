-- Applies what a worker has pending for all its runs. A run's write is applied once, and only under its lease.
-- Takes: a list of `live.leases.Write`. Returns: a `live.leases.Verdict` for each that was not simply applied, and how
-- many it had the time to look at.
-- Keys: run

local base = require('base')
local log = require('log')
local call, int, key = redis.call, base.int, base.key

-- Most writes are deltas alone, which need four fields of the record and none of the other modules.
local function append_only(id, lease, number, events)
  local name = key('run', id)
  local fields = call('HMGET', name, 'lease', 'writes', 'seq', 'gateways')
  if fields[1] ~= lease or fields[2] + 1 ~= number then return false end
  local run = {id = id, seq = fields[3] + 0, gateways = fields[4]}
  log.append(run, events)
  call('HSET', name, 'seq', int(run.seq), 'writes', int(number))
  return true
end

-- The runs whose records the steps have read. Until the script ends, what is stored of them is out of date.
local in_memory = {}

local function apply(id, lease, number, events, steps)
  if events[1] and not steps[1] and not in_memory[id] and append_only(id, lease, number, events) then return nil end
  if call('EXISTS', key('run', id)) == 0 then return 'lost' end -- As after a wipe, when the steps have no settings.
  in_memory[id] = true
  return require('steps')(id, lease, number, events, steps)
end

return function(writes)
  local verdicts, seen = {}, 0
  while writes[seen + 1] and base.has_time() do
    -- One run's fault must not cost its neighbours their write.
    local ok, kind, detail = base.try(function() return apply(unpack(writes[seen + 1])) end)
    if not ok then kind, detail = 'error', kind end
    if kind then verdicts[#verdicts + 1] = {place = seen, kind = kind, detail = detail} end
    seen = seen + 1
  end
  return {verdicts, seen}
end
