-- Sub-agents. Each call of one is a child run, and its parent waits off any worker until all its children are at rest.
--
-- Such a parent stays 'running', with `children` and no lease. A child's result reaches it as an approval does: as an
-- entry of its history. Once no child is under way, it goes back to the queue or, if some wait for an approval, pauses
-- for those.
-- Invariant: `children` has those that have not ended, and the root's `family` all its descendants.
-- Keys: family

local base = require('base')
local births = require('births')
local chores = require('chores')
local clock = require('clock')
local log = require('log')
local moves = require('moves')
local queue = require('queue')
local record = require('record')

local family = {}

local LOOK_AGAIN = 30000

local function children_of(run)
  local children = {}
  for id in string.gmatch(run.children or '', '%S+') do children[#children + 1] = record.expect(id) end
  return children
end

-- `step` is a `live.steps.Delegate`. What is left of the parent's cap is shared out evenly.
function family.delegate(parent, step)
  local ids = {}
  for i, new in ipairs(step.children) do
    new.run.max_cost = step.max_cost and math.floor(math.max(step.max_cost - (parent.cost or 0), 0) / #step.children)
    local child = births.create(new)
    redis.call('RPUSH', base.key('family', child.root), child.id)
    record.add_entry(parent, cjson.encode({kind = 'started', run = parent.id, id = child.call, wrapped = step.wrapped}))
    queue.enqueue(child)
    ids[i] = child.id
  end
  parent.children = table.concat(ids, ' ')
  moves.suspend(parent)
  chores.plan('family:' .. parent.id, LOOK_AGAIN)
end

-- Moves a parent on, unless a child is still under way.
function family.settle(parent)
  local held, calls = {}, {}
  for _, child in ipairs(children_of(parent)) do
    if child.status ~= 'waiting' then return end
    for _, one in ipairs(cjson.decode(child.pending_json)) do
      one.run = type(one.run) == 'string' and one.run or child.id
      held[#held + 1], calls[#calls + 1] = one, one.call
    end
  end
  if held[1] then
    log.append(parent, {'event: confirm_required\ndata: {"calls":[' .. table.concat(calls, ',') .. ']}\n\n'})
    return moves.pause(parent, cjson.encode(held))
  end
  parent.children = nil
  chores.drop('family:' .. parent.id)
  moves.to(parent, 'queued')
  queue.enqueue(parent)
end

-- A waiting parent's chore: a child whose record is missing will never report.
function family.review(chore)
  local parent = record.find(string.match(chore, ':(.*)'))
  if not parent or not parent.children then return end
  chores.plan(chore, LOOK_AGAIN)
  if parent.status == 'running' then family.settle(parent) end
end

-- Takes up a pause that has been answered, in the run and in the children that it was for.
function family.resume(run)
  if not run.children then
    moves.to(run, 'queued')
    return queue.enqueue(run)
  end
  moves.suspend(run)
  for _, child in ipairs(children_of(run)) do family.resume(child) end
end

-- Ends a pause that a child has left by itself, as when it is cancelled. No caller is there to watch what follows.
local function reopen(run)
  if not run or run.status ~= 'waiting' then return end
  reopen(run.parent and record.find(run.parent))
  run.detached = not run.parent or nil
  moves.suspend(run)
end

-- Gives an ended child's result to its parent, if that still waits for it. `ending` is a `live.steps.Finish`.
function family.report(child, ending, error_message)
  local parent = record.find(child.parent)
  if not parent or not parent.children then return end
  local result = ending.result or ('The agent gave no answer. ' .. (error_message or 'It was cancelled.'))
  local entry = {kind = 'decided', run = parent.id, id = child.call, approve = true, result = result}
  entry.is_error = not ending.result or nil
  record.add_entry(parent, cjson.encode(entry))
  base.spend(30, 5 * #result)
  parent.children = string.gsub(parent.children, child.id, '')
  reopen(parent)
  family.settle(parent)
end

-- Stops the children of a run that is ending. Those that it has no time for are left to the sweep, and so is an
-- approved call of a run that was merely abandoned.
function family.stop(run, stop_reason)
  local children = children_of(run)
  run.children = nil
  chores.drop('family:' .. run.id)
  for _, child in ipairs(children) do
    if base.has_time() and not (child.approved and stop_reason == 'abandoned') then
      moves.cancel(child, stop_reason == 'abandoned' and stop_reason or nil)
    else
      child.cancel_at, child.approved = clock.now, stop_reason == 'abandoned' and child.approved or nil
      record.set_alarm(child)
    end
  end
end

-- Whether nobody watches the run, or the run that it works for. What was approved goes on whoever leaves.
function family.is_unwatched(run)
  if run.cancel_at then return not run.approved end
  local parent = run.parent and not run.approved and record.find(run.parent)
  return parent and family.is_unwatched(parent)
end

return family
