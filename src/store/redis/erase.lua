-- Removes a key if its version is unchanged. Returns 1 if it did.
-- KEYS: the hash, the index (or the hash again). ARGV: key, version.

---@type string, string, string, string
local hash, index, key, version = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
if (redis.call('HGET', hash, 'version') or '0') ~= version then return 0 end
redis.call('DEL', hash)
-- A sealed index keeps the name.
if index ~= hash then redis.pcall('SREM', index, key) end
return 1
