-- Pauses after the provider's 429s and 529s. One run's failures pause that run alone.
--
-- Failures of several runs pause their owner, those of several owners their tenant, and those of several tenants the
-- fleet. Those of background runs pause only background runs. Any call that succeeds ends the pauses that it is under.
-- Keys: backoff, failing

local base = require('base')
local chores = require('chores')
local holds = require('holds')
local call, int, key = redis.call, base.int, base.key

local backoff = {}

local SEVERAL, REMEMBERED_FOR = 3, 10000

-- The names of the pauses that a run of this kind is under, from the narrowest.
local function pauses_of(run, model, kind)
  local stem = model .. ':' .. kind .. ':'
  return {stem .. 'owner:' .. run.owner, stem .. 'tenant:' .. run.tenant, stem .. 'fleet'}
end

-- Whether any call to this model has failed lately. Until one does, nothing else here need be read.
local function is_troubled(model)
  return call('EXISTS', key('failing', model)) == 1
end

local function pause(name, milliseconds)
  if milliseconds > call('PTTL', key('backoff', name)) then
    call('SET', key('backoff', name), '', 'PX', int(math.max(milliseconds, 1)))
  end
end

local function place_in(run, name, milliseconds)
  local place = holds.place(run, 'provider:' .. name, run.created_us)
  place.wait = milliseconds
  return {place}
end

local function note(run, model, kind, milliseconds)
  local member = run.id
  for _, name in ipairs(pauses_of(run, model, kind)) do
    call('SADD', key('failing', name), member)
    call('PEXPIRE', key('failing', name), int(milliseconds + REMEMBERED_FOR))
    if call('SCARD', key('failing', name)) >= SEVERAL then pause(name, milliseconds) end
    member = name
  end
end

-- Notes a call that the provider turned away, and how long it asked for. Background runs rest longer, to go last.
function backoff.note_failure(run, model, milliseconds)
  if not run.background then note(run, model, 'interactive', milliseconds) end
  local longer = milliseconds * 1.2 + 100
  note(run, model, 'background', longer)
  if longer + REMEMBERED_FOR > call('PTTL', key('failing', model)) then
    call('SET', key('failing', model), '', 'PX', int(longer + REMEMBERED_FOR))
  end
end

function backoff.note_success(run, model)
  if not is_troubled(model) then return end
  for _, kind in ipairs({'interactive', 'background'}) do
    for _, name in ipairs(pauses_of(run, model, kind)) do
      call('UNLINK', key('failing', name))
      if call('DEL', key('backoff', name)) == 1 then chores.plan('provider:' .. name, 0) end
    end
  end
end

-- The places in which the run has to wait out a pause, if it is under one.
function backoff.places_to_wait(run, model)
  if not is_troubled(model) then return nil end
  for _, name in ipairs(pauses_of(run, model, run.background and 'background' or 'interactive')) do
    local left = call('PTTL', key('backoff', name))
    if left > 0 then return place_in(run, name, left) end
  end
end

-- The places for a pause of the run's own.
function backoff.rest(run, milliseconds)
  pause(run.id, milliseconds)
  return place_in(run, run.id, milliseconds)
end

-- Lets a line go once its pause is over.
function backoff.review(line)
  local left = call('PTTL', key('backoff', string.match(line, ':(.*)')))
  holds.review(line, function(run)
    if left <= 0 then holds.release(run) end
    return left <= 0
  end, math.max(left, 0))
end

return backoff
