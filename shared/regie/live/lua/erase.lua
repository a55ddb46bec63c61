-- Erases some runs, or some of what one thread has in Redis. Active runs are cancelled, and billed, first.
-- Takes: `runs` or `thread`. Returns: whether there is more to erase.
-- Keys: entries, family, line, log, pauses, text, thread, timeline, unarchived

local base = require('base')
local moves = require('moves')
local record = require('record')
local call, key = redis.call, base.key

-- Returns whether it had the time to erase the run's descendants, and so the run.
local function erase_run(id)
  local run = record.find(id)
  if run then
    require('steering').discard(run)
    moves.cancel(run)
  end
  for descendant in function() return base.has_time() and call('RPOP', key('family', id)) or nil end do
    erase_run(descendant)
  end
  if call('EXISTS', key('family', id)) == 1 then return false end
  if not run then return true end
  record.delete(id)
  call('UNLINK', key('log', id), key('text', id), key('timeline', id), key('entries', id), key('pauses', id))
  if run.thread then call('ZREM', key('unarchived', run.thread), id) end
  return true
end

local function erase_thread(thread)
  local line, unarchived = key('line', thread), key('unarchived', thread)
  while base.has_time() do
    -- The last in line goes first, so that none of them is started. Its end leaves it in `unarchived`.
    local id = call('RPOP', line) or call('ZRANGE', unarchived, -1, -1)[1]
    if not id then
      call('UNLINK', key('thread', thread))
      return false
    end
    if erase_run(id) then call('ZREM', unarchived, id) end
  end
  return true
end

return function(arg)
  if arg.thread then return erase_thread(arg.thread) end
  for _, id in ipairs(arg.runs) do
    if not (base.has_time() and erase_run(id)) then return true end
  end
  return false
end
