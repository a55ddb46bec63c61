-- A page of the runs that are in all of `scopes`, newest first. It walks the smallest of their indexes, and
-- only so far, so a page can be short although there is a next one.
-- arg: store.runs.Query. Returns {runs, cursor}.

local LOOK_AT = 2000

local indexes = {}
for i, scope in ipairs(arg.scopes) do
  local name = arg.status and key(KEY.runs, scope, arg.status) or key(KEY.runs, scope)
  indexes[i] = {name = name, size = call('ZCARD', name)}
end
table.sort(indexes, function(a, b) return a.size < b.size end)

local function in_all(id)
  for i = 2, #indexes do
    if not call('ZSCORE', indexes[i].name, id) then return false end
  end
  return true
end

local before, since = arg.before_us and '(' .. int(arg.before_us) or '+inf', int(arg.since_us or 0)
local look_at = indexes[2] and LOOK_AT or arg.limit + 1
local ids, runs = call('ZREVRANGEBYSCORE', indexes[1].name, before, since, 'LIMIT', 0, look_at), {}
for _, id in ipairs(ids) do
  if in_all(id) then
    if #runs == arg.limit then return {runs = runs, cursor = runs[#runs].created_us} end
    runs[#runs + 1] = with_text(find_run(id))
  end
end
return {runs = runs, cursor = #ids == look_at and find_run(ids[#ids]).created_us or nil}
