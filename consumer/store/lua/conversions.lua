-- Joins conversions with clicked impressions, and credits each order once. `sales` holds all that
-- a call does to them, and only `store_sales` writes.

-- A conversion as the writer sends it: id's key, ts, arrival, order's key, value and shard hash.
local CONVERSION, CONVERSION_SIZE = '<c9i6I4c9i6I4', 38
-- A conversion takes two lines of the journal, which readers of impressions and clicks pass over.
-- The first has its slot, its kind plus its bucket of delay, its second and a count of 0. The other
-- has no slot, and then its value plus 1.
local ORDER_LINES, CREDITED, WITHDRAWN = '<c3BI4I2I4I6', 128, 192

local function open_sales(plan)
  local sales = open_tables()
  sales.plan, sales.lines, sales.slots, sales.keys, sales.newest_s = plan, {}, {}, {}, 0
  sales.gains, sales.crowded, sales.duplicates, sales.late = {}, {}, 0, 0
  return sales
end

local function read_order(bucket, at)
  local o = {}
  o.fingerprint, o.shown_ms, o.arrival_s, o.ts_ms, o.value, o.shard_hash, o.second, o.delay,
    o.slot = peek(ORDER, bucket, at)
  return o
end

local function order_entry(o)
  return pack(ORDER, o.fingerprint, o.shown_ms, o.arrival_s, o.ts_ms, o.value, o.shard_hash,
    o.second, o.delay, o.slot)
end

-- Of two conversions for one order, which stands: see the counting rules in docs/protocol.md.
-- A shard that went back in time may be told of its own conversion before it reads it again.
local function beats(a, b)
  if a.ts_ms ~= b.ts_ms then return a.ts_ms < b.ts_ms end
  if a.shown_ms ~= b.shown_ms then return a.shown_ms > b.shown_ms end
  if a.value ~= b.value then return a.value > b.value end
  if a.shard_hash ~= b.shard_hash then return a.shard_hash < b.shard_hash end
  return a.slot ~= WAITING and b.slot == WAITING
end

local function note_order(sales, kind, o)
  if o.slot == WAITING then return end
  local n = #sales.lines + 1
  sales.lines[n] = pack(ORDER_LINES, o.slot, kind + o.delay, o.second, 0, 0, o.value + 1)
  sales.slots[n] = o.slot
end

-- Lets `new` stand for its order, unless a better one does. Returns whether the order is new.
local function offer(sales, key, new)
  local bucket, number, places = look_up(sales.orders, key)
  local old = places[1] and read_order(bucket, places[1])
  local best = old and not beats(new, old) and old or new
  if best == new then
    if old then note_order(sales, WITHDRAWN, old) end
    note_order(sales, CREDITED, new)
    if new.slot ~= WAITING then
      sales.keys[#sales.keys + 1], sales.newest_s = key, math.max(sales.newest_s, new.arrival_s)
    end
  end
  best.arrival_s = math.max(new.arrival_s, old and old.arrival_s or 0)
  put(sales.orders, number, bucket, places[1], order_entry(best))
  return not old
end

local function credit_order(sales, shown, conversion)
  local delay_s = math.floor((conversion.ts_ms - shown.ts_ms) / 1000)
  local _, delay = math.frexp(math.max(0, delay_s, conversion.arrival_s - shown.arrival_s))
  local is_new = offer(sales, conversion.order, {
    fingerprint = sub(conversion.order, 3), ts_ms = conversion.ts_ms, value = conversion.value,
    arrival_s = math.max(conversion.arrival_s, shown.arrival_s, shown.clicked_s or 0),
    shown_ms = shown.ts_ms, shard_hash = shown.shard_hash, delay = delay, slot = shown.slot,
    second = math.max(0, math.min(math.floor(shown.ts_ms / 1000), shown.arrival_s)),
  })
  if is_new then
    sales.gains[#sales.gains + 1] = { shown.slot, math.max(0, conversion.value), delay_s }
  else
    sales.duplicates = sales.duplicates + 1
  end
end

local function in_window(sales, shown, conversion)
  return math.abs(conversion.ts_ms - shown.ts_ms) <= sales.plan.conversion_window_ms
end

local function read_clicked(bucket, at)
  local shown, _ = {}, nil
  _, shown.ts_ms, shown.arrival_s, shown.shard_hash, shown.slot = peek(CLICKED_ID, bucket, at)
  return shown
end

local function read_pending(bucket, at)
  local c, _ = {}, nil
  _, c.ts_ms, c.arrival_s, c.order, c.value = peek(PENDING, bucket, at)
  return c
end

-- Keeps an impression that has earned its click, and credits the conversions that waited for it.
local function remember(sales, key, shown)
  local bucket, number, places = look_up(sales.clicked, key)
  for _, at in ipairs(places) do
    if read_clicked(bucket, at).ts_ms == shown.ts_ms then return end
  end
  put(sales.clicked, number, bucket, nil,
    pack(CLICKED_ID, sub(key, 3), shown.ts_ms, shown.arrival_s, shown.shard_hash, shown.slot))
  if sales.pending.entries == 0 then return end
  bucket, number, places = look_up(sales.pending, key)
  for n = #places, 1, -1 do
    local conversion = read_pending(bucket, places[n])
    if in_window(sales, shown, conversion) then
      bucket = put(sales.pending, number, bucket, places[n], '')
      credit_order(sales, shown, conversion)
    end
  end
end

-- A click that was counted just before conversions were turned on is still in the join.
local function remember_from_join(sales, join, key, shard_hash)
  local bucket, _, places = look_up(join, key)
  for _, at in ipairs(places) do
    local _, ts_ms, arrival_s, slot = peek('<c7i6I4I3', bucket, at)
    if slot >= CLICKED then
      slot = pack('<I3', slot - CLICKED)
      remember(sales, key,
        { ts_ms = ts_ms, arrival_s = arrival_s, shard_hash = shard_hash, slot = slot })
    end
  end
end

-- Returns the newest clicked impression of an id that is within the window, or else nothing and
-- whether the conversion is late. One that arrives much later may be for a new use of the id.
local function clicked_for(sales, key, conversion)
  local bucket, _, places = look_up(sales.clicked, key)
  local newest, late = nil, false
  for _, at in ipairs(places) do
    local shown = read_clicked(bucket, at)
    if not in_window(sales, shown, conversion) then
      local gap_ms = math.abs(conversion.arrival_s - shown.arrival_s) * 1000
      late = late or gap_ms <= sales.plan.conversion_window_ms
    elseif not newest or shown.ts_ms > newest.ts_ms then
      newest = shown
    end
  end
  return newest, late
end

-- Returns false if there is no room.
local function wait_for_click(sales, key, c)
  local bucket, number, places = look_up(sales.pending, key)
  local limits, copy_at = sales.plan.limits, nil
  for _, at in ipairs(places) do
    local other = read_pending(bucket, at)
    if other.order == c.order and other.ts_ms == c.ts_ms and other.value == c.value then
      copy_at, c.arrival_s = at, math.max(c.arrival_s, other.arrival_s)
      sales.duplicates = sales.duplicates + 1
    end
  end
  local full = sales.pending.entries >= limits.waiting or #places >= limits.waiting_per_id
  if full and not copy_at then return false end
  local entry = pack(PENDING, sub(key, 3), c.ts_ms, c.arrival_s, c.order, c.value)
  put(sales.pending, number, bucket, copy_at, entry)
  return true
end

-- `clicked` has the number, ts, arrival and slot of each event that `join` credited a click at,
-- and `shard_hashes` is a column of all the events.
local function join_conversions(plan, state, events, clicked, shard_hashes, conversions)
  local sales = open_sales(plan)
  sales.entries_before = entries_of(sales)
  for _, shown in ipairs(clicked) do
    shown.shard_hash = peek('<I4', shard_hashes, shown.event * 4 - 3)
    local key = pack('<I2', events.bucket_hashes[shown.event] % IMPLIED_BUCKETS)
      .. events.fingerprints[shown.event]
    remember(sales, key, shown)
  end
  local join = { size = ENTRY, buckets = state.buckets, entries = state.entries, changed = {} }
  for number = 1, #conversions / CONVERSION_SIZE do
    local c, key, shard_hash = {}, nil, nil
    key, c.ts_ms, c.arrival_s, c.order, c.value, shard_hash =
      peek(CONVERSION, conversions, (number - 1) * CONVERSION_SIZE + 1)
    local shown, late = clicked_for(sales, key, c)
    if not (shown or late) then
      remember_from_join(sales, join, key, shard_hash)
      shown, late = clicked_for(sales, key, c)
    end
    if shown then
      credit_order(sales, shown, c)
    elseif late then
      sales.late = sales.late + 1
    elseif not wait_for_click(sales, key, c) then
      sales.crowded[#sales.crowded + 1] = number
    end
  end
  return sales
end

-- Returns what became of the conversions: flat triples of each new order's ad, value and delay in
-- seconds, with no name where a reset has closed its tally; duplicates; and late ones.
local function sales_receipt(sales, tallies)
  local slots, gains = {}, {}
  for i, gain in ipairs(sales.gains) do slots[i] = gain[1] end
  for i, name in ipairs(ad_names(tallies, slots)) do
    gains[i * 3 - 2], gains[i * 3 - 1], gains[i * 3] = name or '', unpack(sales.gains[i], 2)
  end
  return { gains, sales.duplicates, sales.late }
end

-- Stores all but the journal's lines.
local function store_sales(sales)
  for _, each in ipairs(sales) do store_table(each) end
  if sales.plan.sharded and #sales.keys > 0 then
    local _, stop = log_bounds()
    local entry = sales.plan.nonce .. pack('<I4', sales.newest_s) .. table.concat(sales.keys)
    call('HSET', log_key(stop), stop, entry)
    call('HSET', STATE, 'credited_end', stop + 1)
  end
end

-- For a script that counts nothing else.
local function store_sales_and_lines(sales)
  store_sales(sales)
  local state = read_state({ journal_end = 0, journal_lines = 0 })
  add_to_journal(state, sales.plan.nonce, table.concat(sales.lines))
  set_all(STATE, state)
end
