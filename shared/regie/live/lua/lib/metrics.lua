-- What operators see: counters for the whole fleet, and each run's timeline.
-- A counter's field is its name and label values, joined by '|'. No label comes from a caller.
-- Keys: minute, timeline, totals

local base = require('base')
local clock = require('clock')
local BUCKETS = require('python.buckets')
local call, int, key = redis.call, base.int, base.key

local metrics = {}

-- These are also kept by the minute, for charts: summed over agents, so that a minute stays small however many
-- there are, and with only the label that follows the agent.
local CHARTED = {runs = true, first_token = true, cost = true}
local this_minute

local function chart(amount, name, label)
  local first = not this_minute
  this_minute = this_minute or key('minute', int(clock.now / clock.MINUTE))
  call('HINCRBY', this_minute, label and name .. '|' .. label or name, int(amount))
  if first then call('PEXPIRE', this_minute, int(clock.DAY), 'NX') end
end

function metrics.add(amount, name, ...)
  if amount == 0 then return end
  call('HINCRBY', key('totals'), table.concat({name, ...}, '|'), int(amount))
  if CHARTED[name] then chart(amount, name, (select(2, ...))) end
end

function metrics.count(...)
  metrics.add(1, ...)
end

-- Adds to a histogram, which has a counter for each bucket (not cumulative), and 'sum' in milliseconds.
function metrics.observe(name, agent, milliseconds)
  local bucket = 1
  while BUCKETS[bucket] and milliseconds > BUCKETS[bucket] * 1000 do bucket = bucket + 1 end
  metrics.count(name, agent, BUCKETS[bucket] or 'inf')
  metrics.add(math.max(milliseconds, 0), name, agent, 'sum')
end

-- Adds a `live.records.Milestone` to the run's timeline.
function metrics.note(run, what, detail)
  call('RPUSH', key('timeline', run.id), cjson.encode({clock.now, what, detail or ''}))
end

return metrics
