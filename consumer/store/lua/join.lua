-- Joins events with the entries in their buckets. Only `store_buckets` writes.

-- An event's flags are a sum of these.
--   SHARED   another event of the batch may be in the same bucket
--   UNKNOWN  an impression whose entry has an unknown tally's number where its slot belongs
local SHARED, UNKNOWN, CLICK = 1, 2, 4
local abs = math.abs

-- Returns the hash field of each event's bucket. Events come sorted into runs that share a part of
-- the join, so it also returns each run's key, and the number of each run's last event.
local function locate(bucket_hashes, buckets)
  local level, fields, keys, ends = level_of(buckets), {}, {}, {}
  local span, runs, low, high = level * 2, 0, 0, 0
  for i = 1, #bucket_hashes do
    local number = bucket_hashes[i] % span
    if number >= buckets then number = number - level end
    if number < low or number >= high then
      low = number - number % PART
      high, ends[runs], runs = low + PART, i - 1, runs + 1
      keys[runs] = part_key(low / PART)
    end
    fields[i] = pack('<I4', number)
  end
  ends[runs] = #bucket_hashes
  return fields, keys, ends
end

local function is_clicked(slot) return string.byte(slot, SLOT) >= 128 end

-- Finds the next entry with this fingerprint after `at`. Returns its start, slot, ts and arrival.
local function find_entry(bucket, fingerprint, at)
  repeat at = find(bucket, fingerprint, at + 1, true) until not at or at % ENTRY == 1
  if at then
    return at, sub(bucket, at + SLOT_AT, at + ENTRY - 1), peek(TIMES, bucket, at + TIMES_AT)
  end
end

-- Notes that an impression has earned its click. Returns its slot with CLICKED added.
local function credit_click(joined, number, slot, ts_ms, arrival_s, click_ts_ms, click_arrival_s)
  local n, delay_ms = #joined.delays_ms + 1, click_ts_ms - ts_ms
  joined.clicked_slots[n], joined.delays_ms[n] = slot, delay_ms
  joined.clicked_seconds[n] = math.max(0, math.min(math.floor(ts_ms / 1000), arrival_s))
  -- A click can be late in happening, or in reaching Kafka.
  joined.waits_s[n] = math.max(0, math.floor(delay_ms / 1000), click_arrival_s - arrival_s)
  if joined.clicked then
    joined.clicked[n] = {
      event = number, slot = slot,
      ts_ms = ts_ms, arrival_s = arrival_s, clicked_s = click_arrival_s,
    }
  end
  return pack('<I3', peek('<I3', slot) + CLICKED)
end

-- Puts the real slot in the entry of an UNKNOWN impression.
local function with_slot(joined, entry)
  return sub(entry, 1, SLOT_AT) .. joined.slot_of(peek('<I3', entry, SLOT_AT + 1))
end

-- For an impression whose id is in the bucket already. Returns the bucket with the impression in
-- it, or nothing if it is a duplicate.
local function join_impression(joined, bucket, fingerprint, entry, flags, number)
  local plan, state, clicks = joined.plan, joined.state, {}
  local ts_ms, arrival_s = peek(TIMES, entry, TIMES_AT + 1)
  local at, its_slot, its_ts_ms, its_arrival_s = find_entry(bucket, fingerprint, 0)
  while at do
    if its_slot == WAITING then
      if abs(its_ts_ms - ts_ms) <= plan.window_ms then
        clicks[#clicks + 1] = { at = at, ts_ms = its_ts_ms, arrival_s = its_arrival_s }
      end
    elseif not plan.exact_arrivals or abs(its_arrival_s - arrival_s) <= plan.window_s then
      return nil
    end
    at, its_slot, its_ts_ms, its_arrival_s = find_entry(bucket, fingerprint, at)
  end
  if flags >= UNKNOWN then entry = with_slot(joined, entry) end
  if #clicks == 0 then return bucket .. entry end
  -- The first click that waited is credited, and the others are its duplicates.
  for n = #clicks, 1, -1 do
    bucket = sub(bucket, 1, clicks[n].at - 1) .. sub(bucket, clicks[n].at + ENTRY)
  end
  state.entries, state.waiting = state.entries - #clicks, state.waiting - #clicks
  joined.duplicate_clicks = joined.duplicate_clicks + #clicks - 1
  local slot = credit_click(
    joined, number, sub(entry, -SLOT), ts_ms, arrival_s, clicks[1].ts_ms, clicks[1].arrival_s)
  return bucket .. sub(entry, 1, SLOT_AT) .. slot
end

-- Returns the bucket with the click credited or waiting, or nothing if it leaves no trace.
local function join_click(joined, bucket, fingerprint, entry, number)
  local plan, state = joined.plan, joined.state
  local ts_ms, arrival_s = peek(TIMES, entry, TIMES_AT + 1)
  local duplicate, late, others = false, false, 0
  local at, slot, its_ts_ms, its_arrival_s = find_entry(bucket, fingerprint, 0)
  while at do
    if slot == WAITING then
      others = others + 1
      duplicate = duplicate or its_ts_ms == ts_ms and its_arrival_s >= arrival_s
    elseif abs(ts_ms - its_ts_ms) > plan.window_ms then
      -- One that arrives much later may belong to a new impression with the same id.
      late = late or abs(arrival_s - its_arrival_s) <= plan.window_s
    elseif is_clicked(slot) then
      duplicate = true
    else
      slot = credit_click(joined, number, slot, its_ts_ms, its_arrival_s, ts_ms, arrival_s)
      return sub(bucket, 1, at + SLOT_AT - 1) .. slot .. sub(bucket, at + ENTRY)
    end
    at, slot, its_ts_ms, its_arrival_s = find_entry(bucket, fingerprint, at)
  end
  if duplicate then
    joined.duplicate_clicks = joined.duplicate_clicks + 1
  elseif late then
    joined.late_clicks = joined.late_clicks + 1
  elseif state.waiting >= plan.limits.waiting or others >= plan.limits.waiting_per_id then
    joined.crowded[#joined.crowded + 1] = number
  else
    state.entries, state.waiting = state.entries + 1, state.waiting + 1
    return bucket .. entry
  end
end

-- Returns the impressions that are duplicates, the clicks to count, and the buckets that changed.
-- `slot_of` gives the slot of an unknown tally, and is asked only for an impression that counts.
local function join(plan, state, events, slot_of)
  local fingerprints, entries, all_flags = events.fingerprints, events.entries, events.flags
  local fields, keys, ends = locate(events.bucket_hashes, state.buckets)
  -- `buckets` collects the `size` arguments for HSET, and `sizes` says where each run ends in it.
  -- `latest` has the SHARED buckets as earlier events of this batch left them.
  local latest, buckets, size, sizes, duplicates = {}, {}, 0, { [0] = 0 }, {}
  local joined = {
    plan = plan, state = state, slot_of = slot_of, keys = keys, buckets = buckets, sizes = sizes,
    duplicates = duplicates, crowded = {}, duplicate_clicks = 0, late_clicks = 0,
    clicked_slots = {}, clicked_seconds = {}, delays_ms = {}, waits_s = {},
    clicked = plan.conversion_window_ms and {},
  }
  local find = find
  for run, key in ipairs(keys) do
    local before = ends[run - 1]
    local found = call('HMGET', key, unpack(fields, before + 1, ends[run]))
    for i = before + 1, ends[run] do
      local field, flags, fingerprint = fields[i], all_flags[i], fingerprints[i]
      local sharing = flags > 0 and flags % 2 == SHARED
      local bucket = sharing and latest[field] or found[i - before] or ''
      if flags >= CLICK then
        bucket = join_click(joined, bucket, fingerprint, entries[i], i)
      elseif find(bucket, fingerprint, 1, true) then
        bucket = join_impression(joined, bucket, fingerprint, entries[i], flags, i)
        if not bucket then duplicates[#duplicates + 1] = i end
      elseif flags >= UNKNOWN then
        bucket = bucket .. with_slot(joined, entries[i])
      else
        bucket = bucket .. entries[i]
      end
      if bucket then
        buckets[size + 1], buckets[size + 2], size = field, bucket, size + 2
        if sharing then latest[field] = bucket end
      end
    end
    sizes[run] = size
  end
  return joined
end

-- The buckets are flat pairs of field and value, run after run. The last value for a field holds.
local function store_buckets(joined)
  for run, key in ipairs(joined.keys) do
    local from, to = joined.sizes[run - 1] + 1, joined.sizes[run]
    if from <= to then call('HSET', key, unpack(joined.buckets, from, to)) end
  end
end
