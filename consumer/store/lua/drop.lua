-- Deletes every key of a shard.

drop_tables()
local keys = { unpack(KEYS) }
local state = read_state({ buckets = FIRST_BUCKETS, journal_start = 0, journal_end = 0 })
for part = 0, (state.buckets - 1) / PART do keys[#keys + 1] = part_key(part) end
local start, stop = state.journal_start, state.journal_end
for entry = start - start % JOURNAL_PART, stop, JOURNAL_PART do
  keys[#keys + 1] = journal_key(entry)
end
for _, book in ipairs(call('HKEYS', HEADS)) do keys[#keys + 1] = book_key(book) end
for _, page in ipairs(call('HKEYS', PAGES)) do keys[#keys + 1] = page_key(page) end
for _, set in ipairs(call('HKEYS', CELL_SETS)) do keys[#keys + 1] = cells_key(set) end
call('UNLINK', PAGES, CELL_SETS, POOLED)
for _, key in ipairs(keys) do call('UNLINK', key) end
