-- Erases some runs, or some of what one thread has in Redis. Active runs are cancelled, and billed, first.
-- Takes: `runs` or `thread`. Returns: whether there is more to erase.
-- Keys: entries, line, log, text, thread, timeline, unarchived

local base = require('base')
local moves = require('moves')
local record = require('record')
local call, key = redis.call, base.key

local function erase_run(id)
  local run = record.find(id)
  if not run then return end
  moves.cancel(run)
  record.delete(id)
  call('UNLINK', key('log', id), key('text', id), key('timeline', id), key('entries', id))
  if run.thread then call('ZREM', key('unarchived', run.thread), id) end
end

local function erase_thread(thread)
  local line, unarchived = key('line', thread), key('unarchived', thread)
  while base.has_time() do
    -- The last in line goes first, so that none of them is started.
    local id = call('RPOP', line) or call('ZPOPMAX', unarchived)[1]
    if not id then
      call('UNLINK', key('thread', thread))
      return false
    end
    erase_run(id)
  end
  return true
end

return function(arg)
  if arg.thread then return erase_thread(arg.thread) end
  for _, id in ipairs(arg.runs) do
    if not base.has_time() then return true end
    erase_run(id)
  end
  return false
end
