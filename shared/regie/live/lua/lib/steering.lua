-- Steering messages wait in their run's inbox, from which its worker takes them before a model call.
-- Invariant: `steered` is set exactly while the inbox has messages. Each leaves it once: in the write that adds it to
-- the history, or to begin the thread's next run.
-- Keys: inbox

local base = require('base')
local births = require('births')
local clock = require('clock')
local record = require('record')
local threads = require('threads')
local call, key = redis.call, base.key

local steering = {}

local MOST_WAITING = 20

function steering.is_full(run)
  return call('LLEN', key('inbox', run.id)) >= MOST_WAITING
end

-- `new` is the `live.records.NewRun` that the message becomes if the run ends first.
function steering.put(run, new)
  call('RPUSH', key('inbox', run.id), cmsgpack.pack(new))
  run.steered = true
end

function steering.take(run)
  local packed = call('LPOP', key('inbox', run.id))
  run.steered = call('EXISTS', key('inbox', run.id)) == 1 or nil
  return packed
end

function steering.discard(run)
  if run.steered then call('UNLINK', key('inbox', run.id)) end
  run.steered = nil
end

-- Starts the thread's next run with the first message that an ending run has not taken, and hands it the others.
-- Their senders follow the run that ends, so it goes on unwatched, unless they have left.
function steering.pass_on(run)
  local next_run = births.create(cmsgpack.unpack(steering.take(run)))
  if run.steered then call('RENAME', key('inbox', run.id), key('inbox', next_run.id)) end
  next_run.steered, run.steered, run.next_run = run.steered, nil, next_run.id
  if run.stop_reason == 'abandoned' and not next_run.background then
    next_run.cancel_at = clock.now + math.max(next_run.grace, 1000)
    record.set_alarm(next_run)
  else
    next_run.detached = true
  end
  threads.join_line(next_run)
end

return steering
