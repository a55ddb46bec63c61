-- What operators see: counters for the whole fleet, and each run's timeline.
-- A counter's field is its name and label values, joined by '|'. No label comes from a caller.

-- These are also kept by the minute, for charts: summed over agents, so that a minute stays small however many
-- there are, and with only the label that follows the agent.
local CHARTED = {runs = true, first_token = true, cost = true}
local this_minute

local function chart(amount, name, label)
  local first = not this_minute
  this_minute = this_minute or key(KEY.minute, int(NOW / MINUTE))
  call('HINCRBY', this_minute, label and name .. '|' .. label or name, int(amount))
  if first then call('PEXPIRE', this_minute, int(DAY), 'NX') end
end

local function add(amount, name, ...)
  if amount == 0 then return end
  call('HINCRBY', KEY.totals, table.concat({name, ...}, '|'), int(amount))
  if CHARTED[name] then chart(amount, name, (select(2, ...))) end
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
