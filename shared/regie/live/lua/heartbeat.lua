-- Records that a gateway or worker is alive or, with `gone`, that it is stopping.
-- Takes: id, process_json, agents (JSON by name), lease_ms, gone. Returns: whether Redis had forgotten the process.
-- Keys: agents, agents_seen, alive, processes

local base = require('base')
local clock = require('clock')
local log = require('log')
local call, int, key = redis.call, base.int, base.key

local function served_by(process_json)
  local served = {}
  for _, name in ipairs(process_json and cjson.decode(process_json).agents or {}) do served[name] = true end
  return served
end

return function(arg)
  if arg.gone then
    call('HDEL', key('processes'), arg.id)
    call('ZADD', key('alive'), 0, arg.id)
    return false
  end

  local served, served_before = served_by(arg.process_json), served_by(call('HGET', key('processes'), arg.id))
  local forgotten = call('HSET', key('processes'), arg.id, arg.process_json) == 1
  call('ZADD', key('alive'), int(clock.now + arg.lease_ms), arg.id)
  for name, agent_json in pairs(arg.agents) do
    -- In a rolling deploy, the definition stands of the worker that was the last to begin serving the agent.
    call(served[name] and not served_before[name] and 'HSET' or 'HSETNX', key('agents'), name, agent_json)
    call('ZADD', key('agents_seen'), int(clock.now), name)
  end
  log.send(arg.id, '') -- By this echo, the process knows that its subscription works.
  return forgotten
end
