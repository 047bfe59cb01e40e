-- Closes an open set of tallies, so that later impressions start a new one. Its ids stay in the
-- join, so their copies are still duplicates, and their clicks still go to this set.
--
-- ARGV: the set's field in OPEN; its campaign; the time in ms; 1 if its rows are undated, else 0
-- Returns the positions, as flat pairs.

local members = call('HGET', OPEN, ARGV[1])
if members then
  local slots, renamed, prefix = slots_in(members), {}, (ARGV[4] == '1' and '' or RESET) .. ARGV[2]
  local names = get_all(NAMES, slots)
  for i, name in ipairs(names) do renamed[slots[i]] = prefix .. sub(name, #ARGV[1] + 1) end
  call_in_pieces('HDEL', SLOTS, names)
  set_all(NAMES, renamed)
  call('HDEL', OPEN, ARGV[1])
  -- A cell takes its name from its ad, so only the way to it from a context has to go.
  call('UNLINK', cells_key(slots[1]))
  call('HDEL', POOLED, ARGV[1])
  add_closed_pages(call('HSTRLEN', CELL_SETS, slots[1]) / PAGE_ENTRY_SIZE)
  forget_versions()
  add_closed_set(ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), members)
end
return call('HGETALL', POSITIONS)
