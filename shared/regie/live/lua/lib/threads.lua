-- A thread's line of runs, and the part of its history that the database does not have yet.
-- Invariant: only the first in line is in the queue, or adds to the history. A run that has started or
-- ended is `unarchived` until the database has its end, so an erasure finds every run here or there. One that never
-- started has the score 0. The thread's own key has no expiry while it has a run in line or unarchived.
-- Keys: line, thread, unarchived

local base = require('base')
local chores = require('chores')
local queue = require('queue')
local record = require('record')
local call, int, key = redis.call, base.int, base.key

local threads = {}

local LOOK_AGAIN = 2000

-- The thread's active run, if it has one.
function threads.first_in_line(thread)
  while true do
    local id = call('LINDEX', key('line', thread), 0)
    local run = id and record.expect(id)
    if run or not id then return run or nil end
    call('LPOP', key('line', thread))
  end
end

-- Puts a run last in its thread's line. Returns whether it is also first.
function threads.join_line(run)
  call('HSET', key('thread', run.thread), 'agent', run.agent, 'last_us', int(run.created_us))
  call('PERSIST', key('thread', run.thread))
  local is_first = call('RPUSH', key('line', run.thread), run.id) == 1
  if not is_first then chores.plan('thread:' .. run.thread, LOOK_AGAIN) end
  return is_first
end

function threads.mark_unarchived(run)
  call('ZADD', key('unarchived', run.thread), int(run.created_us), run.id)
end

local function is_interrupted(run)
  return run.created_us < tonumber(call('HGET', key('thread', run.thread), 'interrupted_us') or 0)
end

local function enqueue_first(thread)
  local first = threads.first_in_line(thread)
  if first and first.status == 'queued' and not first.priority and not is_interrupted(first) then
    queue.enqueue(first)
  end
end

-- Takes a run out of the line, and enqueues the next if that is now first.
function threads.leave_line(run)
  call('LREM', key('line', run.thread), 1, run.id)
  if not run.started then call('ZADD', key('unarchived', run.thread), 0, run.id) end
  enqueue_first(run.thread)
end

-- Cancels the runs that were interrupted, and sees to it that the line moves on. It is also a long line's chore.
function threads.review(chore)
  local thread = string.match(chore, ':(.*)')
  local first = threads.first_in_line(thread)
  while first and is_interrupted(first) do
    require('steering').discard(first)
    require('moves').cancel(first)
    if not base.has_time() then return chores.plan(chore, 0) end
    first = threads.first_in_line(thread)
  end
  enqueue_first(thread)
  if call('LLEN', key('line', thread)) > 1 then chores.plan(chore, LOOK_AGAIN) end
end

-- Has the runs that came before this one cancelled: the active one at once, and the others before they start.
function threads.interrupt(run)
  call('HSET', key('thread', run.thread), 'interrupted_us', int(run.created_us))
  threads.review('thread:' .. run.thread)
end

return threads
