-- Applies a change if the version is unchanged. Returns 1 if it did.
-- KEYS: the hash, the index (or the hash again), then the bells to ring.
-- ARGV: key, version, next version, state, lease, its TTL in ms (0 ends it), the number of
-- entries to put, their fields and values, then the fields to delete.

---@type string
local index = KEYS[2]
---@type string, string, string, string, string
local key, version, next_version, state, lease = unpack(ARGV, 1, 5)
---@type integer, integer
local ttl, last_put = tonumber(ARGV[6]), 7 + 2 * ARGV[7]
if (found[1] or '0') ~= version then return 0 end

if lease ~= '' and ttl == 0 then
  -- A full server lets a script finish once it has deleted, so a release gets through.
  redis.call('HDEL', hash, 'ticket:' .. lease)
end
if index ~= hash then
  -- SADD fails on a sealed index, which is to refuse only a new key.
  if version == '0' then redis.call('SADD', index, key) else redis.pcall('SADD', index, key) end
end
redis.call('HSET', hash, 'version', next_version, 'state', state, unpack(ARGV, 8, last_put))
if #ARGV > last_put then redis.call('HDEL', hash, unpack(ARGV, last_put + 1)) end

if ttl == 0 or expiries[lease] or not is_ticket(lease) then
  expiries[lease] = now + ttl
elseif redis.call('HSET', hash, 'ticket:' .. lease, now + ttl) == 1 then
  redis.call('HSET', hash, 'line:' .. last, lease)
  last = last + 1
end
save_leases(true)

for i = 3, #KEYS do
  -- A bell's name ends in its lease.
  if expiries[string.match(KEYS[i], '[^:]*$')] then ring(KEYS[i]) end
end
return 1
