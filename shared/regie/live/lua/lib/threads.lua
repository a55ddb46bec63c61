-- A thread's line of runs, and the part of its history that the database does not have yet.
-- Invariant: only the first in line is in the queue, or adds to the history. A run that has started or
-- ended is `unarchived` until the database has its end, so an erasure finds every run here or there. The thread's
-- own key has no expiry while it has a run in line or unarchived.
-- Keys: line, thread, unarchived

local base = require('base')
local queue = require('queue')
local record = require('record')
local call, int, key = redis.call, base.int, base.key

local threads = {}

-- The thread's active run, if it has one.
function threads.first_in_line(thread)
  local id = call('LINDEX', key('line', thread), 0)
  return id and record.find(id) or nil
end

-- Puts a run last in its thread's line. Returns whether it is also first.
function threads.join_line(run)
  call('HSET', key('thread', run.thread), 'agent', run.agent, 'last_us', int(run.created_us))
  call('PERSIST', key('thread', run.thread))
  return call('RPUSH', key('line', run.thread), run.id) == 1
end

function threads.mark_unarchived(run)
  call('ZADD', key('unarchived', run.thread), int(run.created_us), run.id)
end

-- Takes a run out of the line, and enqueues the next if that is now first.
function threads.leave_line(run)
  local line = key('line', run.thread)
  local was_first = call('LINDEX', line, 0) == run.id
  call('LREM', line, 1, run.id)
  if not run.started then threads.mark_unarchived(run) end
  local following = was_first and threads.first_in_line(run.thread)
  if following then queue.enqueue(following) end
end

return threads
