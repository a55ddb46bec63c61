-- A gateway or worker says that it is alive or, with `gone`, that it is stopping.
-- arg: id, process_json, agents (JSON by name), gone. Returns whether the store had forgotten the process.

call('SET', KEY.format, FORMAT, 'NX')
if arg.gone then
  call('HDEL', KEY.processes, arg.id)
  call('ZADD', KEY.alive, 0, arg.id)
  return false
end

local forgotten = call('HSET', KEY.processes, arg.id, arg.process_json) == 1
call('ZADD', KEY.alive, int(NOW + CONFIG.lease_seconds), arg.id)
for name, agent_json in pairs(arg.agents) do
  -- In a rolling deploy, the definition of the newest worker stands.
  call(forgotten and 'HSET' or 'HSETNX', KEY.agents, name, agent_json)
  call('ZADD', KEY.agents_seen, int(NOW), name)
end
send(arg.id, '') -- By this echo, the process knows that its subscription works.
return forgotten
