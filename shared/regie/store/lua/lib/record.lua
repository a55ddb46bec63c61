-- A run's record. A script reads it once and saves it once. In between it changes it only through `update`, and
-- its status only through `transition`, which keeps the indexes that limits and listings count on.

local NUMBERS = {
  'created_us', 'seq', 'writes', 'grace', 'blame', 'retries', 'ran', 'claimed', 'enqueued', 'started',
  'deadline', 'wait_until', 'cancel_at', 'hold_until',
  'input_tokens', 'output_tokens', 'cache_creation_input_tokens', 'cache_read_input_tokens', 'cost',
}
local found, changed = {}, {}

local function find_run(id)
  if not found[id] then
    local run = hash(key(KEY.run, id))
    if not run.id then return nil end
    for _, name in ipairs(NUMBERS) do run[name] = tonumber(run[name]) end
    found[id] = run
  end
  return found[id]
end

-- A field set to false is removed.
local function update(run, fields)
  local names = changed[run.id] or {}
  changed[run.id] = names
  for name, value in pairs(fields) do
    if value or run[name] then names[name] = true end
    run[name] = value or nil
  end
end

local function save_run(run, names)
  local record, set, unset = key(KEY.run, run.id), {}, {}
  if names.ended then
    -- Written anew, now without its long fields, it takes a third of the memory for as long as it is kept.
    call('DEL', record)
    names = run
  end
  for name in pairs(names) do
    local value = run[name]
    if value then
      set[#set + 1] = name
      set[#set + 1] = value == true and '1' or type(value) == 'number' and int(value) or value
    else
      unset[#unset + 1] = name
    end
  end
  if set[1] then call('HSET', record, unpack(set)) end
  if unset[1] then call('HDEL', record, unpack(unset)) end
end

local function save_runs()
  for id, names in pairs(changed) do
    if found[id] then save_run(found[id], names) end
  end
end

local function scopes_of(run)
  return {
    SCOPE.fleet, key(SCOPE.tenant, run.tenant), key(SCOPE.agent, run.agent),
    run.user and key(SCOPE.owner, run.owner),
  }
end

local function how_many(scope, status)
  return call('ZCARD', key(KEY.runs, scope, status))
end

local function has_ended(run)
  return not TRANSITIONS[run.status]
end

local function transition(run, status)
  assert(TRANSITIONS[run.status][status], 'a run cannot go from ' .. run.status .. ' to ' .. status)
  local created = int(run.created_us)
  for _, scope in ipairs(scopes_of(run)) do
    call('ZREM', key(KEY.runs, scope, run.status), run.id)
    call('ZADD', key(KEY.runs, scope, status), created, run.id)
  end
  update(run, {status = status})
end

-- Sets `deadline` (for the present status) or `cancel_at` (the end of the grace). The sweep acts on the earlier.
local function set_alarm(run, times)
  update(run, times)
  local at = math.min(run.deadline or math.huge, run.cancel_at or math.huge)
  if at < math.huge then call('ZADD', KEY.alarms, int(at), run.id) else call('ZREM', KEY.alarms, run.id) end
end

local function add_entry(run, entry_json)
  call('RPUSH', key(KEY.history, run.history), entry_json)
end

-- The record as a caller reads it.
local function with_text(run)
  local record = {text = call('GET', key(KEY.text, run.id)) or ''}
  for name, value in pairs(run) do record[name] = value end
  return record
end
