-- Points entries at no tally, where their slot is about to be freed. An entry ends with its slot.
--
-- ARGV[1..3]  a table's name, the size of its entries, and the number of one of its parts
-- ARGV[4]     the slots, end to end
-- ARGV[5..]   the buckets to look in

local key, size, freed = part_key(tonumber(ARGV[3]), ARGV[1]), tonumber(ARGV[2]), {}
for at = 1, #ARGV[4], SLOT do freed[peek('<I3', ARGV[4], at)] = true end

local fields, changed = { unpack(ARGV, 5) }, {}
for i, bucket in ipairs(get_all(key, fields)) do
  for at = size - SLOT + 1, bucket and #bucket or 0, size do
    local slot = peek('<I3', bucket, at)
    if freed[slot % CLICKED] then
      local detached = pack('<I3', slot - slot % CLICKED + NO_TALLY)
      bucket = sub(bucket, 1, at - 1) .. detached .. sub(bucket, at + SLOT)
      changed[fields[i]] = bucket
    end
  end
end
set_all(key, changed)
