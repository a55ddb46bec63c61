-- What operators see: counters for the whole fleet, and each run's timeline.
-- A counter's field is its name and label values, joined by '|'. No label comes from a caller.

local this_minute

local function add(amount, ...)
  if amount == 0 then return end
  local field, first = table.concat({...}, '|'), not this_minute
  this_minute = this_minute or key(KEY.minute, int(NOW / MINUTE))
  call('HINCRBY', KEY.totals, field, int(amount))
  call('HINCRBY', this_minute, field, int(amount))
  if first then call('PEXPIRE', this_minute, int(DAY), 'NX') end
end

local function count(...)
  add(1, ...)
end

-- A histogram has a counter for each bucket (not cumulative), and 'sum' in milliseconds.
local function observe(name, agent, milliseconds)
  local bucket = 1
  while BUCKETS[bucket] and milliseconds > BUCKETS[bucket] * 1000 do bucket = bucket + 1 end
  count(name, agent, BUCKETS[bucket] or 'inf')
  add(math.max(milliseconds, 0), name, agent, 'sum')
end

local function note(run, what, detail)
  call('RPUSH', key(KEY.timeline, run.id), cjson.encode({NOW, what, detail or ''}))
end
