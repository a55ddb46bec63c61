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

-- An error's text. One from `redis.call` is a table that names no line, and `error` can tell where that call was.
local function describe(caught)
  if type(caught) ~= 'table' then return tostring(caught) end
  local _, place = pcall(error, '', 4)
  return caught.err .. ' (' .. string.match(place, '^(.-):? ?$') .. ')'
end

-- Like `pcall` with no arguments, but an error is always text, with its line.
function base.try(action)
  return xpcall(action, describe)
end

local EFFORT = 4000
local effort = 0

-- Counts work, in rough microseconds. Redis serves nobody else meanwhile, and gives a script no clock that moves.
function base.spend(microseconds, bytes)
  effort = effort + microseconds + (bytes or 0) / 200
end

-- Whether the script may take on one more item. What it leaves is for its next call, or for a chore.
function base.has_time()
  return effort < EFFORT
end

local deferred = {}

-- Calls `action` when the script ends. A module's actions come before those of the modules that it requires.
function base.defer(action)
  deferred[#deferred + 1] = action
end

-- Calls a script's function. Its argument and its reply travel as MessagePack.
function base.run(script)
  -- Redis undoes nothing after an error, so deferred writes are made even then, to stay in step with the others.
  local ok, reply = base.try(function() return script(cmsgpack.unpack(ARGV[1])) end)
  for i = #deferred, 1, -1 do
    local done, fault = base.try(deferred[i])
    if ok and not done then ok, reply = false, fault end
  end
  if not ok then return redis.error_reply(reply) end
  return cmsgpack.pack(reply)
end

return base
