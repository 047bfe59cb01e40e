-- Reads campaigns' sets of tallies, and the journal, as they are at one moment.
--
-- ARGV[1..3]  the reader's copy of the journal: its start, its end, and the nonce of its last entry
-- ARGV[4..]   for each campaign: its name; a time in ms, by which sets that were closed are left
--             out; the version of the heads that the reader has; and the first slot and the nonce
--             of each of those, end to end
--
-- Returns nothing for a shard with no positions. Otherwise it returns the numbers of the journal's
-- first entry and of the first entry returned, the entries, the version of the heads, and for each
-- campaign its sets and the heads that the reader lacks. A set is when it was closed or 0, 1 if it
-- is undated, its members, and its pages of cells. Heads are flat pairs of a first slot and a head.

if call('HLEN', POSITIONS) == 0 then return end

local stored = call('HMGET', STATE, 'journal_start', 'journal_end', 'heads_version')
local start, stop, from = tonumber(stored[1]) or 0, tonumber(stored[2]) or 0, tonumber(ARGV[2])
if nonce_before(from) ~= ARGV[3] then from = start end
-- A Redis that went back in time may again have entries that the reader has dropped.
if start < tonumber(ARGV[1]) then from = start end
local entries = {}
for number = from, stop - 1 do
  entries[#entries + 1] = call('HGET', journal_key(number), number)
end

local function set(closed_ms, undated, members)
  return { closed_ms, undated, members, call('HGET', CELL_SETS, sub(members, 1, SLOT)) or '' }
end

local function new_heads(sets, known)
  local nonces, heads = {}, {}
  for at = 1, #known, SLOT + NONCE do
    nonces[sub(known, at, at + SLOT - 1)] = sub(known, at + SLOT, at + SLOT + NONCE - 1)
  end
  for _, each in ipairs(sets) do
    for _, books in ipairs({ slots_in(each[3], BOOK), pages_in(each[4]) }) do
      for i, head in ipairs(get_all(HEADS, books)) do
        if sub(head or '', 1, NONCE) ~= (nonces[books[i]] or '') then
          local n = #heads
          heads[n + 1], heads[n + 2] = books[i], head or ''
        end
      end
    end
  end
  return heads
end

local campaigns, version = {}, stored[3]
for i = 4, #ARGV, 4 do
  local sets, open = {}, call('HGET', OPEN, ARGV[i])
  for _, each in ipairs(closings_of(ARGV[i])) do
    if each.closed_ms > tonumber(ARGV[i + 1]) then
      sets[#sets + 1] = set(each.closed_ms, each.undated, call('HGET', CLOSED, each.first))
    end
  end
  if open then sets[#sets + 1] = set(0, 0, open) end
  campaigns[#campaigns + 1] = { sets, version == ARGV[i + 2] and {} or new_heads(sets, ARGV[i + 3]) }
end
return { start, from, entries, version or '', campaigns }
