-- Joins one batch of events, counts them, and moves the positions past them: all or nothing.
-- Scripts do not roll back, so everything is worked out in memory before the first write.
--
-- The writer packs the join's entries and the journal's lines as if every impression counted, with
-- the slots that it has cached. A tally whose slot it lacks is "unknown": the writer numbers those
-- from 1, and puts the number where the slot belongs.
--
-- Returns {'counted', ...}, as CountReply in consumer/store/count_call.py describes. Or else it
-- writes nothing and returns
--   {'moved'}                         a position is not where the batch began
--   {'stale'}                         the writer's cached slots may be wrong
--   {'full'}                          Redis is full, and this batch would not help the join expire
--   {'no_room', ads}                  these new ads are over a limit, and not admitted as listed
--   {'crowded', events, conversions}  these would have to wait, and too many wait already

-- See `CountCall.arguments`.
local plan = cjson.decode(ARGV[1])
-- Columns, with a value for each event.
local events = {
  bucket_hashes = cut(ARGV[2], 'I4', 4),
  fingerprints = cut(ARGV[3], 'c7', 7),
  entries = cut(ARGV[4], 'c20', ENTRY),
  flags = { string.byte(ARGV[5], 1, -1) },
}
-- For each event, 2 bytes that say which line counts it; and those lines of the journal.
local line_numbers, packed_lines = ARGV[6], ARGV[7]
-- The impressions' campaigns, with a byte 255 between them.
local shown_campaigns = ARGV[8]
-- Empty unless conversions are on: 4 bytes for each event, and the conversions end to end.
local shard_hashes, conversions = ARGV[9], ARGV[10]
-- The rest of ARGV is for `unknown_tallies`.
local UNKNOWN_TALLIES_AT = 11

-- 1. Check that the writer's view of the shard still holds.

local partitions = {}
for partition in pairs(plan.from) do partitions[#partitions + 1] = partition end
for i, position in ipairs(get_all(POSITIONS, partitions)) do
  if position ~= plan.from[partitions[i]] then return { 'moved' } end
end
local versions = call('HGET', STATE, 'slot_versions') or ''
if not find(versions, plan.slot_version, 1, true) then return { 'stale' } end

-- 2. Join the batch, in memory.

local state = read_state({
  buckets = FIRST_BUCKETS, entries = 0, waiting = 0, oldest_s = 0, newest_s = 0,
  entries_with_room = 0, journal_end = 0, journal_lines = 0,
})
for field, slot in pairs(slot_cursors()) do state[field] = slot end
-- No entry arrived before `oldest_s`, so the sweep has nothing to do until its horizon passes that.
state.oldest_s = state.entries == 0 and plan.oldest_s or math.min(plan.oldest_s, state.oldest_s)
local entries_before = state.entries

local tallies = unknown_tallies(UNKNOWN_TALLIES_AT, plan, state)
if #tallies.no_room > 0 then return { 'no_room', tallies.no_room } end

local joined = join(plan, state, events, function(number) return slot_of(tallies, number) end)
local shown = plan.impressions - #joined.duplicates
state.entries = state.entries + shown
local sales = joined.clicked
  and join_conversions(plan, state, events, joined.clicked, shard_hashes, conversions)

-- 3. Check that the result fits.

local entries = state.entries
if sales then
  entries, entries_before = entries + entries_of(sales), entries_before + sales.entries_before
end
if plan.over_maxmemory then
  -- Only partitions that are behind may write, since expiry is waiting for them. The join may
  -- grow by a quarter, which is as far as pacing lets the other partitions lead.
  local has_events = #events.entries + #conversions > 0
  local is_behind = plan.oldest_s < state.newest_s
  local most_entries = math.max(entries_before, state.entries_with_room * 1.25)
  if has_events and not is_behind or entries > most_entries then return { 'full' } end
else
  state.newest_s, state.entries_with_room = math.max(state.newest_s, plan.newest_s), entries
end
local crowded = sales and sales.crowded or {}
if #joined.crowded + #crowded > 0 then return { 'crowded', joined.crowded, crowded } end

local lines = journal_lines(packed_lines, plan.unknown_lines, line_numbers, tallies, joined)
local clicked = ad_names(tallies, joined.clicked_slots)
local sold = sales and ad_names(tallies, sales.slots) or {}
local campaigns = announcement(shown > 0 and shown_campaigns or nil, clicked, sold)
local receipt = sales and sales_receipt(sales, tallies)

-- 4. Write.

-- First, because an ACL may refuse it. Subscribers can act on it only after this script ends.
if campaigns ~= '' and plan.channel ~= '' then call('PUBLISH', plan.channel, campaigns) end
set_all(POSITIONS, plan.to)
store_buckets(joined)
if sales then
  store_sales(sales)
  lines = lines .. table.concat(sales.lines)
end
add_to_journal(state, plan.nonce, lines)
if store_tallies(tallies, plan.nonce) or versions == '' then
  versions = sub(versions .. plan.nonce, -SLOT_VERSIONS * NONCE)
  state.slot_versions = versions
end
grow(state, 'join', ENTRY)
set_all(STATE, state)

return {
  'counted', versions, learned_slots(tallies), joined.duplicates, clicked,
  joined.delays_ms, joined.duplicate_clicks, joined.late_clicks, receipt or {},
}
