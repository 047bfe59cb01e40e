-- Moves buckets from the join of a fenced shard in format 1 to this shard's. A bucket that is no
-- longer there is passed over. If an old worker has swept one since it was read, its expired
-- entries come back until the next sweep.
--
-- KEYS[10]  the old join
-- ARGV      for each bucket: its field; its entries, with their new slots; how many are waiting

local OLD_JOIN = KEYS[10]

local state = read_state({ entries = 0, waiting = 0 })
local entries, waiting, moved = state.entries, state.waiting, false
for i = 1, #ARGV, 3 do
  local field, bucket = ARGV[i], ARGV[i + 1]
  if call('HDEL', OLD_JOIN, field) == 1 then
    call('HSET', part_key(math.floor(peek('<I4', field) / PART)), field, bucket)
    entries, waiting, moved = entries + #bucket / ENTRY, waiting + tonumber(ARGV[i + 2]), true
  end
end
if moved then set_all(STATE, { entries = entries, waiting = waiting, oldest_s = 0 }) end
