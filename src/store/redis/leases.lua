-- Goes before commit.lua and renew.lua. KEYS[1] is the hash.
--
-- Its field `leases` has `ID=EXPIRY` for each lease that a reader sees. That includes only the first
-- few tickets. Each of the others has the fields `ticket:ID`, its expiry, and `line:N`, its id,
-- where N runs from `line-start` to just before `line-end`.

---@type string, string[]
local hash, time = KEYS[1], redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
---@type (string|false)[]
local found = redis.call('HMGET', hash, 'version', 'leases', 'line-start', 'line-end')
local first, last = tonumber(found[3] or 0), tonumber(found[4] or 0)
---@type table<string, number>
local expiries = {}
for id, expiry in string.gmatch(found[2] or '', '(%S+)=(%d+)') do expiries[id] = tonumber(expiry) end

---@param id string
---@return boolean
local function is_ticket(id) return string.sub(id, 15, 15) == '8' end

-- It is a hint, so its failure must not fail the script.
---@param bell string
local function ring(bell)
  if redis.pcall('EXISTS', bell) == 0 then
    redis.pcall('RPUSH', bell, 1)
    redis.pcall('PEXPIRE', bell, 10000)
  end
end

-- Drops the leases that have expired, and moves tickets up until four are shown.
---@param is_commit boolean
local function save_leases(is_commit)
  ---@type string[], integer, string
  local leases, tickets, lowest = {}, 0, 'g'
  ---@param id string
  ---@param expiry number
  local function show(id, expiry)
    if expiry <= now then return end
    leases[#leases + 1] = string.format('%s=%.0f', id, expiry)
    if is_ticket(id) then tickets, lowest = tickets + 1, id < lowest and id or lowest end
  end
  for id, expiry in pairs(expiries) do show(id, expiry) end
  while tickets < 4 and first < last do
    ---@type string
    local id = redis.call('HGET', hash, 'line:' .. first) or ''
    show(id, tonumber(redis.call('HGET', hash, 'ticket:' .. id) or 0))
    redis.call('HDEL', hash, 'line:' .. first, 'ticket:' .. id)
    first = first + 1
  end
  -- A committer may not have seen the lowest, which can have moved up since its read.
  if tickets > 0 and (is_commit or not expiries[lowest]) then ring(hash .. ':bell:' .. lowest) end
  redis.call('HSET', hash, 'leases', table.concat(leases, ' '))
  if last > 0 and first == last then
    redis.call('HDEL', hash, 'line-start', 'line-end')
  elseif last > 0 then
    redis.call('HSET', hash, 'line-start', first, 'line-end', last)
  end
end

