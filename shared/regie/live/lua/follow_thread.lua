-- Counts a viewer of a thread, which is nudged at each new run, and finds the thread's next run that Redis has.
-- Takes: a `live.viewers.Following`. Returns: {run, created_us}, or {refusal}; `created_us` is 0 if there is none.
-- Keys: line, run, unarchived

local base = require('base')
local limits = require('limits')
local viewers = require('viewers')
local call, key = redis.call, base.key

return function(arg)
  local thread = {id = arg.thread, tenant = arg.tenant, owner = arg.owner, user = arg.user}
  local refusal = not viewers.has(arg.viewer) and limits.over_streams(thread)
  if refusal then return refusal end
  viewers.join(thread, arg.viewer)

  local found = {created_us = 0}
  local function first_later(ids)
    for _, id in ipairs(ids) do
      local created_us = tonumber(call('HGET', key('run', id), 'created_us')) or 0
      if created_us > arg.after_us then
        if not found.run or created_us < found.created_us then found = {run = id, created_us = created_us} end
        return
      end
    end
  end
  local unarchived = key('unarchived', arg.thread)
  first_later(call('LRANGE', key('line', arg.thread), 0, -1))
  first_later(call('ZRANGEBYSCORE', unarchived, '(' .. base.int(arg.after_us), '+inf', 'LIMIT', 0, 1))
  for _, never_started in ipairs(call('ZRANGEBYSCORE', unarchived, 0, 0)) do first_later({never_started}) end
  return found
end
