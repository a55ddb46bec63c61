-- The limits of a run's tenant and user.

local tenants = {}

local function limit_of(tenant, name)
  tenants[tenant] = tenants[tenant] or hash(key(KEY.tenant, tenant))
  return tonumber(tenants[tenant][name]) or DEFAULT_LIMITS[name]
end

-- Those whose limits a run counts against, each with the prefix of its limits' names.
local function payers_of(run)
  return {
    {scope = key(SCOPE.tenant, run.tenant), prefix = ''},
    run.user and {scope = key(SCOPE.owner, run.owner), prefix = 'user_'},
  }
end

local function over(limit, milliseconds)
  count('refusals', limit)
  local seconds = math.max(math.ceil(milliseconds / 1000), 1)
  return {refusal = {code = 'limit_exceeded', limit = limit, retry_after = seconds}}
end

local function running_room(tenant, scope, prefix)
  return limit_of(tenant, prefix .. 'max_running') - how_many(scope, 'running')
end

local function over_streams(run)
  for _, payer in ipairs(payers_of(run)) do
    local name = payer.prefix .. 'max_streams'
    if call('SCARD', key(KEY.streams, payer.scope)) >= limit_of(run.tenant, name) then return over(name, 1000) end
  end
end
