-- Work for a later sweep. A chore is named '<kind>:<subject>', and `sweep.lua` knows who does each kind.
-- Doing one early or twice is harmless.
-- Keys: chores

local base = require('base')
local clock = require('clock')

local chores = {}

-- Has the chore done within so many milliseconds.
function chores.plan(name, milliseconds)
  redis.call('ZADD', base.key('chores'), 'LT', base.int(clock.now + milliseconds), name)
end

function chores.drop(name)
  redis.call('ZREM', base.key('chores'), name)
end

return chores
