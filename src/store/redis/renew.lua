-- Extends a lease that has not expired. Returns 1 if it did.
-- KEYS: the hash. ARGV: the lease, its TTL in ms.

---@type string, integer
local lease, ttl = ARGV[1], tonumber(ARGV[2])
if (expiries[lease] or tonumber(redis.call('HGET', hash, 'ticket:' .. lease) or 0)) <= now then return 0 end

-- A full server lets a script finish once it has deleted, and a renewal takes no more memory.
redis.call('HDEL', hash, '')
if expiries[lease] then
  expiries[lease] = now + ttl
else
  redis.call('HSET', hash, 'ticket:' .. lease, now + ttl)
end
save_leases(false)
return 1
