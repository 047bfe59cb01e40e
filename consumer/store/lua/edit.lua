-- Replaces what is stored about the campaign in ARGV[1], if it is still as expected. An empty string
-- stands for nothing. Returns 1 if it did, and then publishes the name to the channel in ARGV[2].
--
-- KEYS[1]  Hash: campaign -> its rules and ads, which go from ARGV[3] to ARGV[4].
-- KEYS[2]  Hash: campaign -> the rest of its record, which goes from ARGV[5] to ARGV[6].
-- KEYS[3]  Hash: the campaign's history. number -> entry, from `first` to `last`, of `bytes` in all.
--          It gains ARGV[7], and then keeps at most ARGV[8] entries and ARGV[9] bytes, or else only
--          the newest entry. If ARGV[8] is 0, it is deleted.
-- KEYS[4]  Hash: campaign -> a copy of its features, for ingest, which becomes ARGV[10]. If that is
--          a change, the field with an empty name becomes the nonce in ARGV[11].

local campaign, HISTORY, FEATURES = ARGV[1], KEYS[3], KEYS[4]
local entry, most_entries, most_bytes = ARGV[7], tonumber(ARGV[8]), tonumber(ARGV[9])

local function append()
  local stored = redis.call('HMGET', HISTORY, 'first', 'last', 'bytes')
  local first, last = tonumber(stored[1]) or 1, (tonumber(stored[2]) or 0) + 1
  local bytes = (tonumber(stored[3]) or 0) + #entry
  while first < last and (last - first >= most_entries or bytes > most_bytes) do
    bytes = bytes - redis.call('HSTRLEN', HISTORY, first)
    redis.call('HDEL', HISTORY, first)
    first = first + 1
  end
  redis.call('HSET', HISTORY, last, entry, 'first', first, 'last', last, 'bytes', bytes)
end

for i = 1, 2 do
  if (redis.call('HGET', KEYS[i], campaign) or '') ~= ARGV[2 * i + 1] then return 0 end
end
redis.call('PUBLISH', ARGV[2], campaign)
for i = 1, 2 do
  if ARGV[2 * i + 2] == '' then
    redis.call('HDEL', KEYS[i], campaign)
  else
    redis.call('HSET', KEYS[i], campaign, ARGV[2 * i + 2])
  end
end
if (redis.call('HGET', FEATURES, campaign) or '') ~= ARGV[10] then
  redis.call('HSET', FEATURES, campaign, ARGV[10], '', ARGV[11])
  if ARGV[10] == '' then redis.call('HDEL', FEATURES, campaign) end
end
if most_entries == 0 then
  redis.call('UNLINK', HISTORY)
elseif entry ~= '' then
  append()
end
return 1
