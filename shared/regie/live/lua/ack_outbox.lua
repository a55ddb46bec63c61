-- Removes items that the database has committed. Of an ended run with no later item, Redis then keeps only what
-- a replay needs, and only for as long as its log lasts.
-- Takes: a list of `live.outbox.Item`. Returns: whether the outbox has more.
-- Keys: entries, family, line, log, outbox, pauses, run, text, thread, timeline, unarchived

local base = require('base')
local clock = require('clock')
local settings = require('settings')
local call, int, key = redis.call, base.int, base.key

local ITEM_LASTS = 10000 -- So that Redis does not grow with a batch.

local function let_go(id, ended, thread, batch)
  local lasts = thread and settings.log_retention or math.min(settings.log_retention, settings.run_retention)
  if batch then lasts = math.min(lasts, ITEM_LASTS) end
  for _, name in ipairs({key('run', id), key('text', id), key('log', id)}) do
    call('PEXPIREAT', name, int(ended + lasts))
  end
  call('UNLINK', key('entries', id), key('timeline', id), key('family', id), key('pauses', id))
  if not thread then return end
  call('ZREM', key('unarchived', thread), id)
  -- The thread stays a little, for an admission that asked the database just before this archive.
  if call('EXISTS', key('line', thread), key('unarchived', thread)) == 0 then
    call('PEXPIRE', key('thread', thread), int(math.min(clock.MINUTE, lasts)))
  end
end

return function(items)
  for _, item in ipairs(items) do
    local run = key('run', item.run)
    local fields = call('HMGET', run, 'outbox_id', 'ended', 'thread', 'batch', 'brief_json')
    local outbox_id, ended, thread, batch, brief = unpack(fields)
    if item.is_pause then call('HDEL', key('pauses', item.run), item.id) end
    if ended and outbox_id == item.id then
      if brief then call('HDEL', run, 'brief_json') end
      let_go(item.run, ended, thread, batch)
    end
  end
  local last = items[#items].id
  call('XTRIM', key('outbox'), 'MINID', last)
  call('XDEL', key('outbox'), last)
  return call('XLEN', key('outbox')) > 0
end
