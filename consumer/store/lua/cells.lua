-- Finds or makes the cell for an ad in a context, within the limits. Only `store_cells` writes.
--
-- A context is the end of a tally's name: features and values, each after a byte 255. Once a set
-- has its limit of cells, the feature with the most values is pooled: new cells leave it out. They
-- then get half as much room again, and if that fills too, the next feature is pooled.

local PAIR = '\255([^\255]*)\255([^\255]*)'
local SAMPLED_PAGES = 4
-- Enough of a SHA-1 that no two cells share it, and short however long their contexts are.
local DIGEST = 28

-- Returns a campaign's open cells, as they are stored. What this call adds is kept beside them.
local function open_cells(campaign, owner)
  local pages = call('HGET', CELL_SETS, owner) or ''
  local cells = {
    campaign = campaign, owner = owner, key = cells_key(owner), pages = pages, size = 0,
    pooled = {}, pooled_count = 0, found = {}, added = {}, digests = {}, changed_pages = {},
  }
  if pages ~= '' then
    local first, size = peek(PAGE_ENTRY, pages, #pages - PAGE_ENTRY_SIZE + 1)
    cells.size, cells.last_page = (#pages / PAGE_ENTRY_SIZE - 1) * BOOK + size, first
  end
  for feature in string.gmatch(call('HGET', POOLED, campaign) or '', '[^\255]+') do
    cells.pooled[feature], cells.pooled_count = true, cells.pooled_count + 1
  end
  return cells
end

-- Returns a cell's slot, or else nothing and its digest. A cell is its ad's slot and its context.
local function find_cell(cells, cell)
  if cells.found[cell] then return cells.found[cell] end
  local digest = sub(redis.sha1hex(cell), 1, DIGEST)
  cells.found[cell] = call('HGET', cells.key, digest)
  return cells.found[cell], digest
end

-- Returns nothing if the shard has no room for another page.
local function add_cell(cells, cell, digest, room)
  local place = cells.size % BOOK
  if place == 0 then
    local first = room.pages > 0 and free_page(room.state)
    room.pages = first and room.pages - 1 or 0
    if not first then return end
    cells.last_page = first
  end
  local slot, page = pack('<I3', peek('<I3', cells.last_page) + place), cells.changed_pages
  if #page == 0 or place == 0 then page[#page + 1] = { first = cells.last_page, cells = {} } end
  page = page[#page]
  page.cells[slot], page.size = cell, place + 1
  cells.size, cells.found[cell], cells.digests[digest] = cells.size + 1, slot, slot
  cells.added[#cells.added + 1] = cell
  return slot
end

-- Returns the feature that has the most values among the newest cells, and is not pooled yet.
local function widest_feature(cells, cell)
  local seen, widths, widest = {}, {}, nil
  local function note(each)
    for feature, value in string.gmatch(sub(each, SLOT + 1), PAIR) do
      local pair = feature .. '\255' .. value
      if not (seen[pair] or cells.pooled[feature]) then
        seen[pair], widths[feature] = true, (widths[feature] or 0) + 1
        if not widest or widths[feature] > widths[widest] then widest = feature end
      end
    end
  end
  note(cell)
  for _, each in ipairs(cells.added) do note(each) end
  for _, first in ipairs(pages_in(sub(cells.pages, -SAMPLED_PAGES * PAGE_ENTRY_SIZE))) do
    for _, each in ipairs(call('HVALS', page_key(first))) do note(each) end
  end
  return widest
end

local function without(features, context)
  return (string.gsub(context, PAIR, function(feature) return features[feature] and '' end))
end

-- Returns the slot to count into: the cell's, a pooled cell's, or at worst the ad's own.
local function cell_slot(cells, ad_slot, context, room)
  local slot, digest = find_cell(cells, ad_slot .. context)
  while not slot do
    local left = cells.pooled_count > 0 and without(cells.pooled, context) or context
    if left == '' then
      return ad_slot
    elseif left ~= context then
      context = left
      slot, digest = find_cell(cells, ad_slot .. context)
    elseif cells.size < room.cells * (2 - 0.5 ^ cells.pooled_count) then
      return add_cell(cells, ad_slot .. context, digest, room) or ad_slot
    elseif cells.pooled_count < room.pooled then
      cells.pooled[widest_feature(cells, ad_slot .. context)] = true
      cells.pooled_count, cells.pooled_more = cells.pooled_count + 1, true
    else
      return ad_slot
    end
  end
  return slot
end

local function store_cells(cells, nonce)
  for _, page in ipairs(cells.changed_pages) do
    cells.pages = store_page(cells.owner, cells.pages, page, nonce)
  end
  set_all(cells.key, cells.digests)
  if cells.pooled_more then
    local features = {}
    for feature in pairs(cells.pooled) do features[#features + 1] = feature end
    call('HSET', POOLED, cells.campaign, table.concat(features, '\255'))
  end
end
