-- Joins one batch of events, counts them, and moves the positions past them: all or nothing.
-- Scripts do not roll back, so everything is worked out in memory before the first write.
--
-- The writer remembers slots, and packs the entries and the journal's lines as if every impression
-- counted. In place of a slot that it does not know, it puts the number of an unknown tally.
--
-- ARGV[1]     the plan, in JSON: see consumer/store/count_call.py
-- ARGV[2..6]  a column each of the events: home (the first 4 bytes of the id's hash); fingerprint; entry;
--             flags, as in join.lua; and the number of an impression's line
-- ARGV[7]     the lines
-- ARGV[8]     the impressions' campaigns, with a byte 255 between them
-- ARGV[9..10] where conversions are on: a column of the events' shard_hashes, and the conversions
-- ARGV[11]    a column of the unknown tallies: the number of each one's ad
-- ARGV[12..]  the context of each, and then the names of those ads
--
-- Returns {'counted', ...}, or else writes nothing and returns
--   {'moved'}              a position is not where the batch began
--   {'stale'}              the slots that the writer remembers may be wrong
--   {'full'}               Redis is full, and this batch would not help the join expire
--   {'no_room', ads}       new ads are over a limit, unless they are admitted as listed
--   {'crowded', events, conversions}  some that would have to wait are over a limit

local plan = cjson.decode(ARGV[1])

local partitions = {}
for partition in pairs(plan.from) do partitions[#partitions + 1] = partition end
for i, position in ipairs(get_all(POSITIONS, partitions)) do
  if position ~= plan.from[partitions[i]] then return { 'moved' } end
end

local stored = call('HMGET', STATE, 'buckets', 'entries', 'waiting', 'newest_s',
  'entries_with_room', 'journal_end', 'journal_lines', 'slot_versions', 'last_slot', 'last_block',
  'oldest_s')
local state = {
  buckets = tonumber(stored[1]) or FIRST_BUCKETS,
  entries = tonumber(stored[2]) or 0,
  waiting = tonumber(stored[3]) or 0,
  newest_s = tonumber(stored[4]) or 0,
  entries_with_room = tonumber(stored[5]) or 0,
  journal_end = tonumber(stored[6]) or 0,
  journal_lines = tonumber(stored[7]) or 0,
  last_slot = tonumber(stored[9]),
  last_block = tonumber(stored[10]),
}
-- No entry arrived before this.
state.oldest_s = state.entries == 0 and plan.oldest_s
  or math.min(plan.oldest_s, tonumber(stored[11]) or 0)
local entries_before, versions = state.entries, stored[8] or ''
if not find(versions, plan.slot_version, 1, true) then return { 'stale' } end

local tallies = unknown_tallies(11, plan, state)
if #tallies.no_room > 0 then return { 'no_room', tallies.no_room } end

local events = {
  bucket_hashes = cut(ARGV[2], 'I4', 4),
  fingerprints = cut(ARGV[3], 'c7', 7),
  entries = cut(ARGV[4], 'c20', ENTRY),
  flags = { string.byte(ARGV[5], 1, -1) },
}
local joined = join(plan, state, events, function(number) return slot_of(tallies, number) end)
local shown = plan.impressions - #joined.duplicates
state.entries = state.entries + shown
local sales = joined.clicked
  and join_conversions(plan, state, events, joined.clicked, ARGV[9], ARGV[10])
local entries = state.entries
if sales then
  entries, entries_before = entries + entries_of(sales), entries_before + sales.entries_before
end

-- Over maxmemory, only partitions that are behind may write, since expiry is waiting for them, and
-- the join may grow only by as much as pacing lets the others lead.
if not plan.overdraft then
  state.newest_s, state.entries_with_room = math.max(state.newest_s, plan.newest_s), entries
elseif #events.bucket_hashes + #ARGV[10] > 0 and plan.oldest_s >= state.newest_s
  or entries > math.max(entries_before, state.entries_with_room * 1.25) then
  return { 'full' }
end
local crowded = sales and sales.crowded or {}
if #joined.crowded + #crowded > 0 then return { 'crowded', joined.crowded, crowded } end

local lines = journal_lines(ARGV[7], plan.unknown_lines, ARGV[6], tallies, joined)
local clicked = ad_names(tallies, joined.clicked_slots)
local sold = sales and ad_names(tallies, sales.slots) or {}
local campaigns = announcement(shown > 0 and ARGV[8] or nil, clicked, sold)
local receipt = sales and sales_receipt(sales, tallies)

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
