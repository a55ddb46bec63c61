-- What every script stands on: the clock, and key names.

local call = redis.call
local clock = call('TIME')
local NOW_US = clock[1] * 1000000 + clock[2]
local NOW = math.floor(NOW_US / 1000)
local MINUTE, DAY = 60000, 86400000
local TODAY = math.floor(NOW / DAY)

-- Lua would write a large number as 1e+15, which Redis does not take for an integer.
local function int(number)
  return string.format('%d', number)
end

local function key(stem, part, ...)
  if ... then return table.concat({stem, part, ...}, ':') end
  return stem .. ':' .. part
end

local function hash(name)
  local flat, fields = call('HGETALL', name), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields
end

local function refuse(code)
  return {refusal = {code = code}}
end
