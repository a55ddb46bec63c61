-- What every script stands on: the clock, key names, and the way in and out.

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

local function key(...)
  return table.concat({...}, ':')
end

local function hash(name)
  local flat, fields = call('HGETALL', name), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields
end

local function refuse(code)
  return {refusal = {code = code}}
end

-- Runs a script's body, unless the data is newer than this code.
local function serve(body, afterwards)
  local format = tonumber(call('GET', KEY.format)) or FORMAT
  if format > FORMAT then return redis.error_reply('FORMAT ' .. format) end
  local reply = body(cmsgpack.unpack(ARGV[1]))
  afterwards()
  return cmsgpack.pack(reply)
end
