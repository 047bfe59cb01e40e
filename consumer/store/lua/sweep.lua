-- Takes one step of a pass over the join, dropping the entries that no unread record can need, and
-- one step of a pass over the tables of conversions. Lag and downtime expire nothing.
--
-- ARGV[1]  the windows, in JSON: see consumer/store/count_call.py
-- ARGV[2]  1 if Redis is full, so that a pass starts as soon as anything can expire; else 0
-- ARGV[3]  buckets a step
--
-- Returns 1 if a pass goes on; entries, waiting clicks, and waiting clicks dropped; and then
-- waiting conversions, and those dropped.

local windows, urgent, step = cjson.decode(ARGV[1]), ARGV[2] == '1', tonumber(ARGV[3])
-- How many passes to make in the time of one window.
local JOIN_PASSES, CONVERSION_PASSES = 8, 16

-- Returns the arrival before which entries have expired, and the spans of ts whose entries
-- are still needed, in order and apart.
local function expiry(window_s, watermark_s, unread)
  local holds = {}
  for _, span in ipairs(unread) do
    local last = holds[#holds]
    if last and span[1] - window_s <= last[2] then
      last[2] = math.max(last[2], span[2] + window_s)
    else
      holds[#holds + 1] = { span[1] - window_s, span[2] + window_s }
    end
  end
  return watermark_s - window_s, holds
end

local function is_held(holds, bucket, at)
  local ts_s = peek(TIMES, bucket, at + TIMES_AT) / 1000
  for _, hold in ipairs(holds) do
    if ts_s <= hold[2] then return ts_s >= hold[1] end
  end
end

-- Drops a page's expired entries. Returns how many there were, and how many were waiting clicks.
local function sweep_page(key, page, size, horizon_s, holds)
  local changed, dropped, unmatched, holding = {}, 0, 0, #holds > 0
  for i = 1, #page, 2 do
    local bucket = page[i + 1]
    -- A scan can return a field twice.
    if not changed[page[i]] then
      local kept, keep_from = '', 1
      for at = 1, #bucket, size do
        if peek('<I4', bucket, at + ARRIVAL_AT) < horizon_s
          and not (holding and is_held(holds, bucket, at)) then
          if sub(bucket, at + SLOT_AT, at + size - 1) == WAITING then unmatched = unmatched + 1 end
          if at > keep_from then kept = kept .. sub(bucket, keep_from, at - 1) end
          dropped, keep_from = dropped + 1, at + size
        end
      end
      if keep_from > 1 then changed[page[i]] = kept .. sub(bucket, keep_from) end
    end
  end
  set_all(key, changed)
  return dropped, unmatched
end

-- Returns the horizon less the length of the holds before it. This rises as more can expire.
local function free_s(horizon_s, holds)
  local free = horizon_s
  for _, hold in ipairs(holds) do
    free = free - math.max(0, math.min(hold[2], horizon_s) - hold[1])
  end
  return free
end

-- How far `free_s` must move before another pass is worth making.
local function stride_s(window_s, passes)
  return urgent and 1 or math.max(1, math.floor(window_s / passes))
end

-- Scans on from `place`. Returns whether it reached the table's end, and what `sweep_page` does.
local function scan(each, place, horizon_s, holds)
  local left, dropped, unmatched = step, 0, 0
  repeat
    local key = part_key(place.part, each.name)
    local page = call('HSCAN', key, place.cursor, 'COUNT', left)
    local more, more_unmatched = sweep_page(key, page[2], each.size, horizon_s, holds)
    dropped, unmatched = dropped + more, unmatched + more_unmatched
    place.cursor, left = page[1], left - #page[2] / 2 - 1
    if place.cursor == '0' then place.part = (place.part + 1) % math.ceil(each.buckets / PART) end
    if place.part == 0 and place.cursor == '0' then return true, dropped, unmatched end
  until left <= 0
  return false, dropped, unmatched
end

local function sweep_join()
  local window_s = windows.window_s
  local horizon_s, holds = expiry(window_s, watermark_and_holds(windows.conversions_only))
  local state = read_state({
    sweep_part = 0, sweep_cursor = '0', swept_s = 0,
    entries = 0, waiting = 0, buckets = FIRST_BUCKETS, oldest_s = 0,
  })
  local place = { part = state.sweep_part, cursor = state.sweep_cursor }
  local swept_s, entries, waiting = state.swept_s, state.entries, state.waiting
  if place.part == 0 and place.cursor == '0' then
    local free = free_s(horizon_s, holds)
    local has_expired = entries > 0 and state.oldest_s < horizon_s
    if not has_expired or math.abs(free - swept_s) < stride_s(window_s, JOIN_PASSES) then
      return false, entries, waiting, 0
    end
    swept_s = free
  end
  local join = { size = ENTRY, buckets = state.buckets }
  local done, dropped, unmatched = scan(join, place, horizon_s, holds)
  entries, waiting = entries - dropped, waiting - unmatched
  set_all(STATE, {
    sweep_part = place.part, sweep_cursor = place.cursor, swept_s = swept_s,
    entries = entries, waiting = waiting,
  })
  return not done, entries, waiting, unmatched
end

-- A pass goes through the tables in order, and keeps to the horizon that it began with. So an
-- order is never forgotten while a clicked id or a waiting conversion can still credit a copy of
-- it. The horizon that is stored is that of the orders.
local function sweep_conversions()
  local state = read_state({
    pass_table = 0, pass_part = 0, pass_cursor = '0', pass_horizon_s = 0, pass_free_s = 0,
    compared_s = 0,
  })
  -- `number` is that of the table being swept, or 0 between passes.
  local number, swept_s = state.pass_table, state.pass_free_s
  local place = { part = state.pass_part, cursor = state.pass_cursor }
  local watermark_s, unread = watermark_and_holds({})
  if windows.sharded then watermark_s = math.min(watermark_s, state.compared_s) end
  local horizon_s, holds = expiry(windows.kept_s, watermark_s, unread)
  local orders_horizon_s, orders_holds = expiry(windows.orders_kept_s, watermark_s, unread)
  local tables, unmatched = open_tables(), 0
  if number > 0 then
    orders_horizon_s = math.min(orders_horizon_s, state.pass_horizon_s)
    horizon_s = orders_horizon_s + windows.orders_kept_s - windows.kept_s
  elseif math.abs(free_s(horizon_s, holds) - swept_s)
    >= stride_s(windows.kept_s, CONVERSION_PASSES) then
    number, swept_s = 1, free_s(horizon_s, holds)
  end
  if number > 0 then
    local each, done, dropped = tables[number], true, 0
    if each == tables.orders then horizon_s, holds = orders_horizon_s, orders_holds end
    if each.entries > 0 or place.part > 0 or place.cursor ~= '0' then
      done, dropped = scan(each, place, horizon_s, holds)
    end
    each.entries, unmatched = each.entries - dropped, each == tables.pending and dropped or 0
    number = done and (number + 1) % (#tables + 1) or number
    set_all(STATE, {
      pass_table = number, pass_part = place.part, pass_cursor = place.cursor,
      pass_horizon_s = orders_horizon_s, pass_free_s = swept_s,
      [each.name .. '_entries'] = each.entries,
    })
  end
  return number > 0, tables.pending.entries, unmatched
end

local function reply(going_on, ...) return { going_on and 1 or 0, ... } end

local going_on, entries, waiting, unmatched = sweep_join()
if windows.kept_s == 0 then return reply(going_on, entries, waiting, unmatched, 0, 0) end
local more, pending, lost = sweep_conversions()
return reply(going_on or more, entries, waiting, unmatched, pending, lost)
