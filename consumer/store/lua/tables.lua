-- The tables that conversions need. Like the join, each is buckets of entries that begin with a
-- fingerprint, a ts and an arrival. A key is the first 9 bytes of a hash: enough to find the
-- bucket, and the fingerprint in it.

local KEY = 9
-- The other fields of an entry. A shard hash is the 4 bytes of an id's hash that pick its shard.
--   clicked  an impression that earned a click, by its id: shard hash, slot
--   pending  a conversion whose impression has no click yet, by its id: its order's key, value
--   orders   the conversion that stands for an order, under its impression's ts: its own ts,
--            value, shard hash, second, bucket of delay, slot. The slot is WAITING where another
--            shard has that conversion.
local CLICKED_ID, PENDING, ORDER = '<c7i6I4I4c3', '<c7i6I4c9i6', '<c7i6I4i6i6I4I4Bc3'
local TABLES = { { 'clicked', 24 }, { 'pending', 32 }, { 'orders', 41 } }

-- Hash: an entry's number -> a nonce, the last arrival, and the keys of the orders that one batch
-- credited. Other shards read this log, so a store of one shard keeps none.
local LOG_PART = 1024
local function log_key(entry)
  return string.format('%s:credited:%d', PREFIX, math.floor(entry / LOG_PART))
end

local function log_bounds()
  local state = read_state({ credited_start = 0, credited_end = 0 })
  return state.credited_start, state.credited_end
end

-- Returns the tables in order, and by name.
local function open_tables()
  local tables = {}
  for i, each in ipairs(TABLES) do
    local name = each[1]
    local stored = call('HMGET', STATE, name .. '_buckets', name .. '_entries')
    tables[i] = {
      name = name, size = each[2], changed = {},
      buckets = tonumber(stored[1]) or FIRST_BUCKETS, entries = tonumber(stored[2]) or 0,
    }
    tables[name] = tables[i]
  end
  return tables
end

local function entries_of(tables)
  return tables.clicked.entries + tables.pending.entries + tables.orders.entries
end

-- Returns a key's bucket, its number, and where each entry with the key's fingerprint starts.
local function look_up(each, key)
  local level, places, fingerprint = level_of(each.buckets), {}, sub(key, 3)
  local number = peek('<I4', key) % (level * 2)
  if number >= each.buckets then number = number - level end
  local bucket = each.changed[number] or each.entries > 0
    and call('HGET', part_key(math.floor(number / PART), each.name), pack('<I4', number)) or ''
  local at = find(bucket, fingerprint, 1, true)
  while at do
    if at % each.size == 1 then places[#places + 1] = at end
    at = find(bucket, fingerprint, at + 1, true)
  end
  return bucket, number, places
end

-- Puts an entry, or nothing, in place of the one at `at`, or else at the end. It writes nothing
-- yet, and returns the new bucket.
local function put(each, number, bucket, at, entry)
  local new = at and sub(bucket, 1, at - 1) .. entry .. sub(bucket, at + each.size)
    or bucket .. entry
  each.changed[number], each.entries = new, each.entries + (#new - #bucket) / each.size
  return new
end

local function store_table(each)
  if not next(each.changed) then return end
  for number, bucket in pairs(each.changed) do
    local key, field = part_key(math.floor(number / PART), each.name), pack('<I4', number)
    if bucket == '' then call('HDEL', key, field) else call('HSET', key, field, bucket) end
  end
  grow(each, each.name, each.size)
  call('HSET', STATE, each.name .. '_buckets', each.buckets, each.name .. '_entries', each.entries)
end

local function drop_tables()
  for _, each in ipairs(open_tables()) do
    for part = 0, (each.buckets - 1) / PART do call('UNLINK', part_key(part, each.name)) end
    call('HDEL', STATE, each.name .. '_buckets', each.name .. '_entries')
  end
  local start, stop = log_bounds()
  for entry = start - start % LOG_PART, stop, LOG_PART do call('UNLINK', log_key(entry)) end
  call('HDEL', STATE, 'credited_start', 'credited_end', 'compared', 'compared_s',
    'pass_table', 'pass_part', 'pass_cursor', 'pass_horizon_s', 'pass_free_s')
end
