-- The fleet's deadlines, retention and budget: `live.policy.FleetSettings`.
-- A Redis without them has been wiped. No run may move until its limits and budgets are back.
-- Keys: fleet

local key = require('base').key

local stored = redis.call('HGET', key('fleet'), 'settings')
if not stored then error({err = 'WIPED Redis has not been set up from the database yet'}) end
return cjson.decode(stored)
