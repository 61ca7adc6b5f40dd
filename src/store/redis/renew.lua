-- Extends a lease that has not expired. Returns 1 if it did.
-- KEYS: the hash. ARGV: the lease, its TTL in ms.

---@type string, string, integer
local hash, lease, ttl = KEYS[1], ARGV[1], tonumber(ARGV[2])
---@type string[]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local kept = false
---@param id string
---@param expiry string
---@return string? replacement
local function extend(id, expiry)
  if id ~= lease or tonumber(expiry) <= now then return nil end
  kept = true
  return string.format('%s=%.0f', id, now + ttl)
end

---@type string
local leases = string.gsub(redis.call('HGET', hash, 'leases') or '', '(%S+)=(%d+)', extend)
if not kept then return 0 end
-- A full server lets a script finish once it has deleted, and a renewal takes no more memory.
redis.call('HDEL', hash, '')
redis.call('HSET', hash, 'leases', leases)
return 1
