-- Returns how many milliseconds ago this server process was first seen to answer. A flush
-- removes the note, and so starts the count again.
-- KEYS: the note. ARGV: the server's run id.

---@type string, string
local note, run_id = KEYS[1], ARGV[1]
---@type string[]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

---@type (string|false)[]
local found = redis.call('HMGET', note, 'run_id', 'since')
local since = found[1] == run_id and tonumber(found[2])
if not since or since > now then
  since = now
  redis.call('HSET', note, 'run_id', run_id, 'since', string.format('%.0f', now))
end
redis.call('PEXPIRE', note, 86400000)
return now - since
