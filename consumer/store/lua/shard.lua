-- The keys and formats of a shard. Every script on a shard starts with this file.

-- Hash of numbers about the shard: docs/storage.md lists them.
local STATE = KEYS[1]
-- Hash: "topic:partition" -> "offset watermark_s topic_id", and during a catch-up perhaps
-- " first_end" and holds, each " from_s..to_s". Every record before the offset is counted. No later
-- one is dated before the watermark, and in a backlog none has an earlier ts outside the holds.
local POSITIONS = KEYS[2]
-- Hash: an open tally's name -> its slot. A name is campaign, ad and group, with a byte 255 between.
-- Tallies that have a context too are cells, and are kept apart: see PAGES.
local SLOTS = KEYS[3]
-- Hash: slot -> name. The byte RESET comes before the name of a tally that a reset closed.
local NAMES = KEYS[4]
-- Hash: campaign -> the members of its open set of tallies: slots end to end, then a nonce.
local OPEN = KEYS[5]
-- Hash: campaign -> a closing for each of its closed sets, end to end.
local CLOSINGS = KEYS[6]
-- Hash: the first slot of a closed set -> its members.
local CLOSED = KEYS[7]
-- Hash: the first slot of a book -> its head, which starts with a nonce. A book is the folded
-- history of BOOK tallies of one set.
local HEADS = KEYS[8]
-- The last key never exists, so a Cluster runs no script while it moves the shard's slot. That
-- makes it safe to use keys that are not declared. Their names are this one's, and then a suffix.
local PREFIX = KEYS[9]

local call, sub, find = redis.call, string.sub, string.find
-- `unpack` is taken by Lua's own, which spreads an array.
local pack, peek = struct.pack, struct.unpack

-- Hash: bucket number -> entries, end to end. The join grows one bucket at a time (linear hashing),
-- and each part holds PART buckets. A `name` is that of another such table: see tables.lua.
local PART = 4096
local function part_key(number, name)
  return string.format('%s:%s:%d', PREFIX, name or 'join', number)
end
-- Hash: an entry's number -> a nonce, then what one batch added to the counts. Each part of the
-- journal holds JOURNAL_PART entries, so that no key grows while folding is held up.
local JOURNAL_PART = 256
local function journal_key(entry)
  return string.format('%s:journal:%d', PREFIX, math.floor(entry / JOURNAL_PART))
end
-- Hash: a segment's id -> its rows.
local BOOK = 256
local function book_key(slot) return string.format('%s:book:%d', PREFIX, (peek('<I3', slot))) end

-- A page is the cells of one book, whose slots are a whole block: BOOK slots from a multiple of BOOK.
-- Hash: a page's first slot -> the first slot of the set that owns it.
local PAGES = PREFIX .. ':pages'
-- Hash: a set's first slot -> its pages, end to end: first slot, size, and the last change's nonce.
local CELL_SETS = PREFIX .. ':cell_sets'
local PAGE_ENTRY, PAGE_ENTRY_SIZE = '<c3I2c8', 13
-- Hash: campaign -> the features that its new cells leave out, with a byte 255 between them.
local POOLED = PREFIX .. ':pooled'
-- Hash: slot -> a cell: the slot of its ad, and its context. Any of the page's slots names the key.
local function page_key(slot)
  return string.format('%s:page:%d', PREFIX, peek('<I3', slot) - string.byte(slot))
end
-- Hash: a digest of a cell -> its slot. An open set's first slot names the key.
local function cells_key(slot) return string.format('%s:cells:%d', PREFIX, (peek('<I3', slot))) end

-- An entry of the join is 20 bytes: a fingerprint (the 7 bytes of the id's hash after the 2 that
-- its bucket implies), its times (ts in ms, arrival in s), and a slot. Each _AT is a byte offset.
local ENTRY, TIMES_AT, ARRIVAL_AT, SLOT_AT, SLOT = 20, 7, 13, 17, 3
local TIMES = '<i6I4'
-- A click that was read before its impression has the slot WAITING. An impression that has its
-- click has CLICKED added to its slot.
local WAITING, CLICKED, NO_TALLY = '\0\0\0', 2 ^ 23, 1
local FIRST_SLOT, LAST_SLOT = 2, CLICKED - 1
-- An empty bucket takes no memory, so the join starts with enough for a million ids.
local IMPLIED_BUCKETS, FIRST_BUCKETS = 2 ^ 16, 2 ^ 17

-- A closing is when a set was closed in ms, 1 if its rows are undated, and its first slot.
local CLOSING, CLOSING_SIZE = '<i6Bc3', 10
-- A nonce is random, so it differs even from one that a Redis which went back in time has lost.
local NONCE, RESET = 8, '\254'
-- The state's `slot_versions` has the nonces of this many of the last calls that made tallies, and
-- is deleted when a tally is closed. While a call's nonce is in it, a writer can trust every slot
-- that it had learned by that call.
local SLOT_VERSIONS = 64

-- Cuts bytes into an array of up to 7,000 values of one struct format.
local function cut(bytes, format, size)
  local count = #bytes / size
  local values = { peek('<' .. string.rep(format, count), bytes) }
  values[count + 1] = nil
  return values
end

-- Lua's `unpack` fails at about 8,000 values.
local MOST_UNPACKED = 7000

local function get_all(key, fields)
  if #fields <= MOST_UNPACKED then
    return #fields > 0 and call('HMGET', key, unpack(fields)) or {}
  end
  local values = {}
  for i, field in ipairs(fields) do values[i] = call('HGET', key, field) end
  return values
end

local function call_in_pieces(command, key, arguments)
  for from = 1, #arguments, MOST_UNPACKED do
    call(command, key, unpack(arguments, from, math.min(from + MOST_UNPACKED - 1, #arguments)))
  end
end

-- Writes a table of fields to a hash. An empty value deletes its field.
local function set_all(key, values)
  local set, count, empty = {}, 0, {}
  for field, value in pairs(values) do
    if value == '' then
      empty[#empty + 1] = field
    else
      set[count + 1], set[count + 2], count = field, value, count + 2
    end
  end
  call_in_pieces('HSET', key, set)
  call_in_pieces('HDEL', key, empty)
end

-- Returns the fields of the state that `defaults` names. Each has the type of its default.
local function read_state(defaults)
  local fields, state = {}, {}
  for field in pairs(defaults) do fields[#fields + 1] = field end
  for i, value in ipairs(get_all(STATE, fields)) do
    local default = defaults[fields[i]]
    state[fields[i]] = value and (type(default) == 'number' and tonumber(value) or value) or default
  end
  return state
end

-- Returns the nonce of the journal's entry before this number, or nothing if it is not there.
local function nonce_before(stop)
  local entry = call('HGET', journal_key(stop - 1), stop - 1)
  return entry and sub(entry, 1, NONCE)
end

-- Returns the slots among a set's members: all, or the first of each `step`.
local function slots_in(members, step)
  local slots = {}
  for at = 1, #members - NONCE, SLOT * (step or 1) do
    slots[#slots + 1] = sub(members, at, at + SLOT - 1)
  end
  return slots
end

local function closings_of(campaign)
  local stored, closings = call('HGET', CLOSINGS, campaign) or '', {}
  for at = 1, #stored, CLOSING_SIZE do
    local closed_ms, undated, first = peek(CLOSING, stored, at)
    closings[#closings + 1] = { closed_ms = closed_ms, undated = undated, first = first }
  end
  return closings
end

local function add_closed_set(campaign, closed_ms, undated, members)
  local first = sub(members, 1, SLOT)
  local closing = pack(CLOSING, closed_ms, undated, first)
  call('HSET', CLOSED, first, members)
  call('HSET', CLOSINGS, campaign, (call('HGET', CLOSINGS, campaign) or '') .. closing)
end

-- Invalidates the slots that writers have cached, and the heads that readers have.
local function forget_versions() call('HDEL', STATE, 'slot_versions', 'heads_version') end

-- Returns the first slots of the pages in a value of CELL_SETS.
local function pages_in(pages)
  local firsts = {}
  for at = 1, #pages, PAGE_ENTRY_SIZE do firsts[#firsts + 1] = sub(pages, at, at + SLOT - 1) end
  return firsts
end

-- Stores a set's new page, or more cells in its last. Returns its pages as they are then.
local function store_page(owner, pages, page, nonce)
  if call('HSET', PAGES, page.first, owner) == 0 then pages = sub(pages, 1, -PAGE_ENTRY_SIZE - 1) end
  pages = pages .. pack(PAGE_ENTRY, page.first, page.size, nonce)
  set_all(page_key(page.first), page.cells)
  call('HSET', CELL_SETS, owner, pages)
  return pages
end

local function add_closed_pages(count)
  if count == 0 then return end
  set_all(STATE, { closed_pages = (call('HGET', STATE, 'closed_pages') or 0) + count })
end
