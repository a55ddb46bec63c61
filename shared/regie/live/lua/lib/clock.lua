-- Redis's clock, read once for a script. Times are milliseconds, unless their name ends in `us`.

local time = redis.call('TIME')
local clock = {MINUTE = 60000, DAY = 86400000, now_us = time[1] * 1000000 + time[2]}

clock.now = math.floor(clock.now_us / 1000)
clock.today = math.floor(clock.now / clock.DAY)

return clock
