-- A thread's line of runs. Invariant: only the first in line is in the queue, or writes to the history.

local function touch_thread(run)
  call('HSET', key(KEY.thread, run.history), 'updated_us', int(NOW_US))
  call('ZADD', key(KEY.threads, SCOPE.owner, run.owner), int(NOW_US), run.history)
  call('ZADD', key(KEY.threads, SCOPE.fleet), int(NOW_US), run.history)
end

local function leave_line(run)
  local line = key(KEY.line, run.history)
  local was_first = call('LINDEX', line, 0) == run.id
  call('LREM', line, 1, run.id)
  touch_thread(run)
  local following = was_first and call('LINDEX', line, 0)
  if following then enqueue(find_run(following)) end
end

-- Drops from the history the run `rewind_to` and all that came between it and `run`.
local function rewind(run)
  local runs, offsets, history = key(KEY.thread_runs, run.history), key(KEY.offsets, run.history), key(KEY.history, run.history)
  local from, cut = call('ZSCORE', runs, run.rewind_to), nil
  for _, id in ipairs(from and call('ZRANGEBYSCORE', runs, from, '+inf') or {}) do
    cut = cut or tonumber(call('HGET', offsets, id))
    call('HDEL', offsets, id)
  end
  if cut == 0 then call('UNLINK', history) elseif cut then call('LTRIM', history, 0, cut - 1) end
end

-- The run's question joins the history when the run first starts.
local function enter_history(run)
  local history = key(KEY.history, run.history)
  if run.rewind_to then rewind(run) end
  if run.thread_id then call('HSET', key(KEY.offsets, run.history), run.id, call('LLEN', history)) end
  -- LMOVE hands the question to Lua, and copying a large document holds up every stream. RENAME does not.
  local input = key(KEY.input, run.id)
  if call('EXISTS', history) == 0 and call('EXISTS', input) == 1 then
    call('RENAME', input, history)
  else
    for _ = 1, call('LLEN', input) do call('LMOVE', input, history, 'LEFT', 'RIGHT') end
  end
end
