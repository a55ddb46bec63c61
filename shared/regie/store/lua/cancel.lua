-- Ends a run for good, at once, whether or not its worker is alive. A run that has ended stays as it is.
-- arg: the run. Returns its record, if it has one.

local run = find_run(arg)
if not run then return nil end
cancel(run)
return with_text(run)
