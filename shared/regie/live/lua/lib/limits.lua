-- The limits of a run's tenant and user, and the sets of runs that they count.
-- Invariant: a run that has not ended is in the `active` set of what it counts as, for each of its scopes.
-- Keys: active, limits, paused, streams

local base = require('base')
local metrics = require('metrics')
local DEFAULTS = require('python.default_limits')
local TRANSITIONS = require('python.transitions')
local call, key = redis.call, base.key

local limits = {}
local tenants = {}

function limits.of(tenant, name)
  tenants[tenant] = tenants[tenant] or cjson.decode(call('HGET', key('limits'), tenant) or '{}')
  return tenants[tenant][name] or DEFAULTS[name]
end

-- A set of runs that is counted or limited together: `live.keys.Scope`.
function limits.scope(kind, name)
  return kind .. ':' .. name
end

-- A payer is one whose limits a run counts against. `prefix` begins the names of its limits.
function limits.tenant_payer(tenant)
  return {tenant = tenant, scope = limits.scope('tenant', tenant), prefix = ''}
end

function limits.user_payer(run)
  return run.user and {tenant = run.tenant, scope = limits.scope('owner', run.owner), prefix = 'user_'}
end

function limits.payers(run)
  return {limits.tenant_payer(run.tenant), limits.user_payer(run)}
end

-- The name of one of a payer's limits, and its value.
function limits.named(payer, name)
  return payer.prefix .. name, limits.of(payer.tenant, payer.prefix .. name)
end

-- The refusal for a limit that has room again in so many milliseconds.
function limits.exceeded(name, milliseconds)
  metrics.count('refusals', name)
  local seconds = math.max(math.ceil(milliseconds / 1000), 1)
  return {refusal = {code = 'limit_exceeded', limit = name, retry_after = seconds}}
end

function limits.count(scope, status)
  return call('SCARD', key('active', scope, status))
end

-- What a run counts as. A parent that waits for its children is queued in their place, and holds no slot.
-- Neither those children nor a batch's items count against `max_queued`.
local function counted_as(run, status)
  if status == 'running' and run.children then status = 'queued' end
  return status == 'queued' and (run.parent or run.batch) and 'delegated' or status
end

-- Gives the run a status, and moves it to the sets of what it then counts as.
function limits.set_status(run, status)
  local user, before, after = limits.user_payer(run), run.counts_as or run.status, counted_as(run, status)
  for _, scope in ipairs({limits.scope('tenant', run.tenant), limits.scope('agent', run.agent), user and user.scope}) do
    if before then call('SREM', key('active', scope, before), run.id) end
    if TRANSITIONS[status] then call('SADD', key('active', scope, after), run.id) end
  end
  run.status, run.counts_as = status, after ~= status and after or nil
end

-- How many more of a payer's runs may be running.
function limits.running_room(payer)
  return limits.of(payer.tenant, payer.prefix .. 'max_running') - limits.count(payer.scope, 'running')
end

function limits.is_paused(kind, name)
  return call('SISMEMBER', key('paused'), limits.scope(kind, name)) == 1
end

-- The refusal, if one more viewer of this run would be too many.
function limits.over_streams(run)
  for _, payer in ipairs(limits.payers(run)) do
    local name, limit = limits.named(payer, 'max_streams')
    if call('SCARD', key('streams', payer.scope)) >= limit then return limits.exceeded(name, 1000) end
  end
end

return limits
