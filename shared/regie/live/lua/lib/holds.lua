-- Queued runs that are held back, by their user's limit, a budget or the provider. They wait outside the lanes, so
-- that they hold up nobody else, in lines that are named as chores are.
-- Invariant: `held` names the lines that a run is in, and a line that has runs has a chore, which looks at it again.
-- Keys: held

local base = require('base')
local chores = require('chores')
local lanes = require('lanes')
local record = require('record')
local call, int, key = redis.call, base.int, base.key

-- `stirred` has the lines that this script has taken a run from.
local holds = {stirred = {}}

local BEHIND_ALL_OTHERS, LOOK_AGAIN = 2 ^ 51, 1000

-- A run's place in a line that it joins at that time. Background runs come after people's, and economy runs last.
function holds.place(run, line, at_us)
  return {line = line, order = at_us + BEHIND_ALL_OTHERS * (run.economy and 2 or run.background and 1 or 0)}
end

local function leave_lines(run, except)
  for line in string.gmatch(run.held or '', '%S+') do
    if not except[line] then
      call('ZREM', key('held', line), run.id)
      holds.stirred[line] = true
    end
  end
  run.held = nil
end

-- Puts a queued run in these places, and in no others. In a line that it is in already, it keeps its own.
function holds.hold(run, places)
  local lines, is_wanted = {}, {}
  for i, place in ipairs(places) do
    lines[i], is_wanted[place.line] = place.line, true
    if call('ZADD', key('held', place.line), 'NX', int(place.order), run.id) == 1 then
      chores.plan(place.line, place.wait or LOOK_AGAIN)
    end
  end
  if run.held then leave_lines(run, is_wanted) else lanes.leave(run) end
  run.held = table.concat(lines, ' ')
  base.spend(30)
end

function holds.drop(run)
  leave_lines(run, {})
end

-- Returns a run to its lane.
function holds.release(run)
  holds.drop(run)
  lanes.enter(run)
  base.spend(30)
end

function holds.first(line)
  while base.has_time() do
    local id = call('ZRANGE', key('held', line), 0, 0)[1]
    local run = id and record.expect(id)
    if run or not id then return run end
    call('ZREM', key('held', line), id)
  end
end

-- Whether another run comes before this place.
function holds.is_behind(run, place)
  local first, order = unpack(call('ZRANGE', key('held', place.line), 0, 0, 'WITHSCORES'))
  if not first or first == run.id then return false end
  return tonumber(order) <= tonumber(call('ZSCORE', key('held', place.line), run.id) or place.order)
end

function holds.any(lines)
  local names = {}
  for i, line in ipairs(lines) do names[i] = key('held', line) end
  return call('EXISTS', unpack(names)) > 0
end

-- Offers a line's first run to `act` for as long as that returns true, and plans the next look.
function holds.review(line, act, wait)
  repeat
    local run = holds.first(line)
  until not (run and act(run))
  if holds.any({line}) then chores.plan(line, base.has_time() and (wait or LOOK_AGAIN) or 0) end
end

return holds
