-- Cancels several runs, in the order given.
-- arg: a list of runs. Returns how many of them had not ended yet.

local cancelled = 0
for _, id in ipairs(arg) do
  local run = find_run(id)
  if run and not has_ended(run) then
    cancel(run)
    cancelled = cancelled + 1
  end
end
return cancelled
