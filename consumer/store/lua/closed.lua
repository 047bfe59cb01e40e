-- Returns the slots that purge.lua would free, given the same ARGV: those of ads end to end, and
-- the first of each page end to end.

local ads, pages = {}, {}
for _, each in ipairs(closings_of(ARGV[1])) do
  if each.closed_ms <= tonumber(ARGV[2]) then
    ads[#ads + 1] = sub(call('HGET', CLOSED, each.first), 1, -NONCE - 1)
    pages[#pages + 1] = table.concat(pages_in(call('HGET', CELL_SETS, each.first) or ''))
  end
end
return { table.concat(ads), table.concat(pages) }
