-- Reads a page of a run's log.
-- Takes: run, and `after`, the last event that the viewer has. Returns: a `live.viewers.LogPage`.
-- Keys: log, run

local base = require('base')
local call, int, key = redis.call, base.int, base.key

-- Few entries are fetched at once, since any of them may be as large as a page.
local PAGE_ENTRIES, PAGE_BYTES, AT_ONCE = 1000, 256 * 1024, 2

return function(arg)
  local log = key('log', arg.run)
  local seq = tonumber(call('HGET', key('run', arg.run), 'seq'))
  if not seq or arg.after > seq or call('EXISTS', log) == 0 then return {lost = true} end

  local pieces, size, last = {}, 0, arg.after
  while last < seq and size < PAGE_BYTES and #pieces < PAGE_ENTRIES do
    local entries = call('XRANGE', log, int(last + 1), '+', 'COUNT', AT_ONCE)
    if not entries[1] then break end
    for _, entry in ipairs(entries) do
      pieces[#pieces + 1] = entry[2][2]
      size = size + #entry[2][2]
    end
    last = tonumber(string.match(entries[#entries][1], '%d+'))
  end

  -- The first entry may begin with frames that the viewer has.
  local first_wanted = '\n\nid: ' .. arg.run .. ':' .. int(arg.after + 1) .. '\n'
  local wanted = pieces[1] and string.find(pieces[1], first_wanted, 1, true)
  if wanted then pieces[1] = string.sub(pieces[1], wanted + 2) end
  return {frames = table.concat(pieces), last = last, more = last < seq and last > arg.after}
end
