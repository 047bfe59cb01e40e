-- Deletes the sets of the campaign in ARGV[1] that were closed by ARGV[2], in ms.

local kept = ''
for _, each in ipairs(closings_of(ARGV[1])) do
  if each.closed_ms > tonumber(ARGV[2]) then
    kept = kept .. pack(CLOSING, each.closed_ms, each.undated, each.first)
  else
    local members = call('HGET', CLOSED, each.first)
    for _, book in ipairs(slots_in(members, BOOK)) do
      call('UNLINK', book_key(book))
      call('HDEL', HEADS, book)
    end
    local pages = pages_in(call('HGET', CELL_SETS, each.first) or '')
    for _, page in ipairs(pages) do call('UNLINK', book_key(page), page_key(page)) end
    call_in_pieces('HDEL', HEADS, pages)
    call_in_pieces('HDEL', PAGES, pages)
    call('HDEL', CELL_SETS, each.first)
    add_closed_pages(-#pages)
    forget_versions()
    call_in_pieces('HDEL', NAMES, slots_in(members))
    call('HDEL', CLOSED, each.first)
  end
end
set_all(CLOSINGS, { [ARGV[1]] = kept })
