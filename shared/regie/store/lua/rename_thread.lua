-- Sets the title of a thread that exists, and never brings back a deleted one.
-- arg: thread, title. Returns whether it exists.

local thread = key(KEY.thread, arg.thread)
if call('EXISTS', thread) == 0 then return false end
call('HSET', thread, 'title', arg.title)
return true
