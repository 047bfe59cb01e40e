-- Hands out slots. Ads and pages of cells take blocks in turn from one cursor, which goes round
-- them all. So a slot that was freed is used again as late as it can be. Nothing here writes.

local BLOCKS = CLICKED / BOOK
-- What this script hands out is not stored yet, so the cursor must not come round to it.
local blocks_left = BLOCKS * 3 / 4

local function slot_cursors()
  local stored = call('HMGET', STATE, 'last_slot', 'last_block')
  return { last_slot = tonumber(stored[1]), last_block = tonumber(stored[2]) }
end

-- Returns the first slot of the next block that is not a page.
local function next_block(state)
  state.last_block = state.last_block or math.floor((state.last_slot or LAST_SLOT) / BOOK)
  repeat
    state.last_block, blocks_left = (state.last_block + 1) % BLOCKS, blocks_left - 1
  until call('HEXISTS', PAGES, pack('<I3', state.last_block * BOOK)) == 0
  return state.last_block * BOOK
end

local function free_slot(state)
  repeat
    local after = (state.last_slot or LAST_SLOT) + 1
    state.last_slot = after % BOOK > 0 and after or math.max(next_block(state), FIRST_SLOT)
  until call('HEXISTS', NAMES, pack('<I3', state.last_slot)) == 0
  return pack('<I3', state.last_slot)
end

local function has_no_ads(first)
  if call('HEXISTS', NAMES, pack('<I3', first)) == 1 then return false end
  local slots = {}
  for place = 1, BOOK do slots[place] = pack('<I3', first + place - 1) end
  for _, name in ipairs(get_all(NAMES, slots)) do
    if name then return false end
  end
  return true
end

-- Returns the first slot of an empty block, or nothing if a long search finds none.
local function free_page(state)
  while blocks_left > 0 do
    local first = next_block(state)
    local is_filling = state.last_slot - state.last_slot % BOOK == first
    if blocks_left > 0 and first > 0 and not is_filling and has_no_ads(first) then
      return pack('<I3', first)
    end
  end
end
