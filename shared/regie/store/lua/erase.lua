-- Erases a batch of one thread, or of all that one user has. Active runs are cancelled, and billed, first.
-- arg: thread; or tenant and owner. Returns whether there is more to do.

local allowance = 100
if arg.thread then return erase_thread(arg.thread, allowance) == 0 end

local scope = key(SCOPE.owner, arg.owner)
for _, token in ipairs(call('ZRANGE', key(KEY.tokens, scope), 0, -1)) do call('DEL', key(KEY.token, token)) end
call('DEL', key(KEY.tokens, scope))

for _, thread in ipairs(call('ZRANGE', key(KEY.threads, scope), 0, allowance - 1)) do
  allowance = erase_thread(thread, allowance)
  if allowance == 0 then return true end
end
for _, id in ipairs(call('ZRANGE', key(KEY.runs, scope), 0, allowance - 1)) do erase_run(find_run(id)) end
if call('EXISTS', key(KEY.runs, scope), key(KEY.threads, scope)) > 0 then return true end

-- What the user spent stays on the tenant's bill, under no name.
call('HDEL', key(KEY.user_names, arg.tenant), arg.owner)
return false
