-- Makes a closed set of tallies, for rows that were counted elsewhere. If the campaign has a set
-- with the same time and dating already, it makes none. Returns the set's members.
--
-- ARGV: the campaign; when the set was closed, in ms; 1 if it is undated, else 0; a nonce; names

local campaign, closed_ms, undated = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
for _, each in ipairs(closings_of(campaign)) do
  if each.closed_ms == closed_ms and each.undated == undated then
    return call('HGET', CLOSED, each.first)
  end
end

local state = slot_cursors()
local slots, names = {}, {}
for i = 5, #ARGV do
  slots[i - 4] = free_slot(state)
  names[slots[i - 4]] = ARGV[i]
end
local members = table.concat(slots) .. ARGV[4]
set_all(NAMES, names)
set_all(STATE, state)
add_closed_set(campaign, closed_ms, undated, members)
return members
