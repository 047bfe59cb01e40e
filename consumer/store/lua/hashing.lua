-- Linear hashing, by which the join and the tables of conversions grow one bucket at a time.

local ENTRIES_PER_BUCKET, SPLITS_A_CALL = 10, 200

-- The greatest power of two up to `buckets`. The first `buckets - level` buckets have been split
-- in two by one more bit of the hash.
local function level_of(buckets)
  local level = IMPLIED_BUCKETS
  while level * 2 <= buckets do level = level * 2 end
  return level
end

-- Splits the next few buckets, if a table has outgrown their number. `size` is an entry's.
local function grow(state, name, size)
  local buckets, level = state.buckets, level_of(state.buckets)
  local wanted = state.entries / ENTRIES_PER_BUCKET - buckets
  if wanted < 1 then return end
  local fields, old, new = {}, {}, {}
  for n = 1, math.min(wanted, PART - buckets % PART, SPLITS_A_CALL) do
    fields[n] = pack('<I4', buckets - level + n - 1)
  end
  local old_key, new_key = part_key((buckets - level) / PART, name), part_key(buckets / PART, name)
  -- The deciding bit of the hash is in the first two bytes of a fingerprint.
  local bit_at, bit = 1, level / IMPLIED_BUCKETS
  if bit >= 256 then bit_at, bit = 2, bit / 256 end
  local byte, concat, low, high = string.byte, table.concat, {}, {}
  for n, bucket in ipairs(get_all(old_key, fields)) do
    if bucket then
      local lows, highs = 0, 0
      for at = 1, #bucket, size do
        local entry = sub(bucket, at, at + size - 1)
        if byte(entry, bit_at) % (bit * 2) < bit then
          lows = lows + 1
          low[lows] = entry
        else
          highs = highs + 1
          high[highs] = entry
        end
      end
      old[fields[n]] = concat(low, '', 1, lows)
      new[pack('<I4', buckets + n - 1)] = concat(high, '', 1, highs)
    end
  end
  set_all(old_key, old)
  set_all(new_key, new)
  state.buckets = buckets + #fields
end
