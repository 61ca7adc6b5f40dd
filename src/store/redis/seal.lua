-- Seals a namespace, or unseals it. A sealed index is a hash with the list of keys in one field.
-- Every release adds to the index before it creates a key, and SADD fails on a hash.
-- KEYS: the index. ARGV: '1' to seal.

---@type string
local index = KEYS[1]
---@type string[]|{err: string}
local keys = redis.pcall('SMEMBERS', index)
if ARGV[1] == '1' and not keys.err then
  redis.call('DEL', index)
  redis.call('HSET', index, 'sealed', #keys > 0 and cjson.encode(keys) or '[]')
elseif ARGV[1] ~= '1' and keys.err then
  keys = cjson.decode(redis.call('HGET', index, 'sealed'))
  redis.call('DEL', index)
  for _, key in ipairs(keys) do redis.call('SADD', index, key) end
elseif keys.err then
  -- It is sealed already, or else this fails too.
  redis.call('HGET', index, 'sealed')
end
return 1
