-- What every script stands on: key names, and the way in and out.

local base = {}

-- KEYS[1] is a key of the partition that the script works in. All the partition's keys share its hash tag.
local PREFIX = string.match(KEYS[1], '^.*}:')

-- The key of this kind, which `live/keys.py` describes.
function base.key(kind, part, ...)
  if ... then return PREFIX .. table.concat({kind, part, ...}, ':') end
  return part and PREFIX .. kind .. ':' .. part or PREFIX .. kind
end

-- A number as Redis takes it. Lua would write a large one as 1e+15.
function base.int(number)
  return string.format('%d', number)
end

function base.refuse(code)
  return {refusal = {code = code}}
end

-- The text of what `pcall` caught.
function base.error_text(caught)
  return type(caught) == 'table' and caught.err or tostring(caught)
end

local deferred = {}

-- Calls `action` when the script ends. A module's actions come before those of the modules that it requires.
function base.defer(action)
  deferred[#deferred + 1] = action
end

-- Calls a script's function. Its argument and its reply travel as MessagePack.
function base.run(script)
  -- Redis undoes nothing after an error, so deferred writes are made even then, to stay in step with the others.
  local ok, reply = pcall(script, cmsgpack.unpack(ARGV[1]))
  for i = #deferred, 1, -1 do deferred[i]() end
  if not ok then return redis.error_reply(base.error_text(reply)) end
  return cmsgpack.pack(reply)
end

return base
