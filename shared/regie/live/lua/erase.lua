-- Erases runs, and a batch of what one thread has in Redis. Active runs are cancelled, and billed, first.
-- Takes: `runs`, and maybe `thread`. Returns: whether the thread has more.
-- Keys: entries, line, log, text, thread, timeline, unarchived

local base = require('base')
local moves = require('moves')
local record = require('record')
local call, key = redis.call, base.key

local BATCH = 50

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
  for _ = 1, BATCH do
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
  local more = arg.thread ~= nil and erase_thread(arg.thread)
  for _, id in ipairs(arg.runs) do erase_run(id) end
  return more
end
