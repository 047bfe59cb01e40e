-- Reads the log of the orders that this shard has credited.
--
-- ARGV[1]    about how many keys to return
-- ARGV[2..]  for each place that some shard has read up to: its number, and the nonce before it
--
-- Reading goes on from the first of the places, or from the start if the log is no longer the one
-- that they were in. Returns the keys end to end; the new place; 1 if entries after some place
-- are gone, else 0; and, at the log's end, the time before which every record is counted.

local start, stop = log_bounds()
local function entry_at(number) return call('HGET', log_key(number), number) or '' end

local from, missed = stop, 0
for i = 2, #ARGV, 2 do
  local number = tonumber(ARGV[i])
  local fits = number > start and number <= stop and sub(entry_at(number - 1), 1, NONCE) == ARGV[i + 1]
  from = math.min(from, fits and number or start)
  if number < start then missed = 1 end
end

local keys, left = {}, tonumber(ARGV[1]) * KEY
while from < stop and left > 0 do
  keys[#keys + 1] = sub(entry_at(from), NONCE + 5)
  from, left = from + 1, left - #keys[#keys]
end
local watermark_s, holds = watermark_and_holds({})
local counted_s = from == stop and math.min(watermark_s, holds[1] and holds[1][1] or math.huge)
return { table.concat(keys), from, sub(entry_at(from - 1), 1, NONCE), missed, counted_s }
