-- Notes that the process ARGV[2] is alive in the sorted set KEYS[1]. Returns how many are, the time, and the resets
-- that KEYS[2] has logged since the time ARGV[3]. ARGV[4], unless it is empty, is a reset to log first.
local SILENT_FOR, RESETS_KEPT, RESETS_TIME = 5000, 1000, 24 * 3600 * 1000
local exactNow = string.format('%.17g', now)

-- A full Redis refuses only a script whose first write needs memory, so this one comes first.
redis.call('ZADD', KEYS[1], exactNow, ARGV[2])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%d', now - SILENT_FOR))
redis.call('PEXPIRE', KEYS[1], SILENT_FOR + MARGIN)
if ARGV[4] ~= '' then
  redis.call('ZADD', KEYS[2], exactNow, ARGV[4])
  redis.call('ZREMRANGEBYRANK', KEYS[2], 0, -RESETS_KEPT - 1)
  redis.call('PEXPIRE', KEYS[2], RESETS_TIME)
end
return { redis.call('ZCARD', KEYS[1]), exactNow, redis.call('ZRANGEBYSCORE', KEYS[2], '(' .. ARGV[3], '+inf') }
