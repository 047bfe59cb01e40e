-- Adds a page of cells to a closed set. Returns its first slot, or nothing if no page is free.
--
-- ARGV: the set's first slot; a nonce; up to BOOK cells, each its ad's slot and its context

local state = slot_cursors()
local page = { first = free_page(state), size = #ARGV - 2, cells = {} }
if not page.first then return end
for place = 0, page.size - 1 do
  page.cells[pack('<I3', peek('<I3', page.first) + place)] = ARGV[place + 3]
end
store_page(ARGV[1], call('HGET', CELL_SETS, ARGV[1]) or '', page, ARGV[2])
set_all(STATE, state)
add_closed_pages(1)
return page.first
