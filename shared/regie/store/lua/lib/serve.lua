-- The way into and out of every script.

local function serve(body)
  local format = tonumber(call('GET', KEY.format)) or FORMAT
  if format > FORMAT then return redis.error_reply('FORMAT ' .. format) end
  -- Redis undoes nothing after an error, so records are saved even then, to stay in step with logs and indexes.
  local ok, reply = pcall(body, cmsgpack.unpack(ARGV[1]))
  save_runs()
  publish()
  if not ok then error(reply) end
  return cmsgpack.pack(reply)
end
