-- arg: a run. Returns its record, if it has one.

local run = find_run(arg)
return run and with_text(run)
