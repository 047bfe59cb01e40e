-- Finds the tallies whose slots the writer does not know, and what a batch adds to any tally.
-- A tally is made only for an impression that counts. Only `store_tallies` writes.

-- A line of the journal is a slot, what was counted, the second of the impression, and how many.
-- A click's kind is CLICKS plus the number of bits in its delay in seconds.
local LINE, LINE_SIZE, IMPRESSIONS, CLICKS = '<c3BI4I2', 10, 0, 1

local function campaign_of(name) return sub(name, 1, find(name, '\255', 1, true) - 1) end

-- Returns the numbers of the ads that are new and have no room.
local function without_room(ads, slots, plan)
  local no_room, sizes, limits = {}, {}, plan.limits
  local tallies, campaigns = call('HLEN', SLOTS), call('HLEN', OPEN)
  for i, name in ipairs(ads) do
    if not slots[i] then
      local campaign = campaign_of(name)
      local size = sizes[campaign] or math.max(0, call('HSTRLEN', OPEN, campaign) - NONCE) / SLOT
      local room = tallies < limits.tallies and size < limits.ads
        and (size > 0 or campaigns < limits.campaigns)
      if room or plan.admitted[i] then
        if size == 0 then campaigns = campaigns + 1 end
        tallies, sizes[campaign] = tallies + 1, size + 1
      else
        no_room[#no_room + 1] = i
      end
    end
  end
  return no_room
end

local NO_TALLIES = { new_names = {}, ad_of_cell = {} }

-- Reads ARGV from `first` on: a column of `ad_numbers`, the `contexts`, and then `ads`, which are
-- names with no context. Unknown tally i is the ad `ad_numbers[i]` in `contexts[i]`.
local function unknown_tallies(first, plan, state)
  local ad_numbers = cut(ARGV[first], 'I2', 2)
  local contexts = { unpack(ARGV, first + 1, first + #ad_numbers) }
  local ads = { unpack(ARGV, first + 1 + #ad_numbers) }
  local limits, tallies = plan.limits, {
    ads = ads, ad_numbers = ad_numbers, contexts = contexts, ad_slots = get_all(SLOTS, ads),
    slots = {}, new_names = {}, new_members = {}, cells = {}, ad_of_cell = {}, no_room = {},
  }
  if #ads > 0 then
    local open_pages = call('HLEN', PAGES) - (call('HGET', STATE, 'closed_pages') or 0)
    tallies.no_room = without_room(ads, tallies.ad_slots, plan)
    tallies.room = {
      state = state, cells = limits.cells, pooled = limits.pooled,
      pages = limits.pages - open_pages,
    }
  end
  return tallies
end

local function ad_slot(tallies, number)
  if not tallies.ad_slots[number] then
    local name, slot = tallies.ads[number], free_slot(tallies.room.state)
    local campaign = campaign_of(name)
    tallies.ad_slots[number], tallies.new_names[slot] = slot, name
    tallies.new_members[campaign] = (tallies.new_members[campaign] or '') .. slot
  end
  return tallies.ad_slots[number]
end

local function cells_of(tallies, campaign)
  if not tallies.cells[campaign] then
    local members = call('HGET', OPEN, campaign) or tallies.new_members[campaign]
    tallies.cells[campaign] = open_cells(campaign, sub(members, 1, SLOT))
  end
  return tallies.cells[campaign]
end

-- Returns the slot of an unknown tally.
local function slot_of(tallies, number)
  if not tallies.slots[number] then
    local ad, context = tallies.ad_numbers[number], tallies.contexts[number]
    local slot = ad_slot(tallies, ad)
    if context ~= '' then
      local cells = cells_of(tallies, campaign_of(tallies.ads[ad]))
      slot = cell_slot(cells, slot, context, tallies.room)
      tallies.ad_of_cell[slot] = tallies.ad_slots[ad]
    end
    tallies.slots[number] = slot
  end
  return tallies.slots[number]
end

-- Returns the slots of the unknown tallies end to end, with 0 where no impression counted.
local function learned_slots(tallies)
  local slots = {}
  for number = 1, #tallies.ad_numbers do slots[number] = tallies.slots[number] or '\0\0\0' end
  return table.concat(slots)
end

-- Returns whether any tally is new.
local function store_tallies(tallies, nonce)
  local by_name, grew = {}, next(tallies.new_names) ~= nil
  for slot, name in pairs(tallies.new_names) do by_name[name] = slot end
  set_all(SLOTS, by_name)
  set_all(NAMES, tallies.new_names)
  for campaign, added in pairs(tallies.new_members) do
    local members = sub(call('HGET', OPEN, campaign) or '', 1, -NONCE - 1)
    call('HSET', OPEN, campaign, members .. added .. nonce)
  end
  for _, cells in pairs(tallies.cells) do
    store_cells(cells, nonce)
    grew = grew or #cells.added > 0
  end
  return grew
end

-- Returns the batch's entry for the journal, without its nonce. It corrects the writer's `lines`:
-- duplicates are taken off their counts, and the first `unknown` lines get their real slots. Then
-- it adds a line for each click.
local function journal_lines(lines, unknown, line_numbers, tallies, joined)
  local to_correct, duplicates, pieces, from = {}, {}, {}, 1
  for number = 1, unknown do to_correct[number], duplicates[number] = number, 0 end
  for _, event in ipairs(joined.duplicates) do
    local number = peek('<I2', line_numbers, event * 2 - 1)
    if not duplicates[number] then to_correct[#to_correct + 1] = number end
    duplicates[number] = (duplicates[number] or 0) + 1
  end
  if #to_correct > unknown then table.sort(to_correct) end
  for _, number in ipairs(to_correct) do
    local at = (number - 1) * LINE_SIZE + 1
    local slot, _, second, count = peek(LINE, lines, at)
    if at > from then pieces[#pieces + 1] = sub(lines, from, at - 1) end
    if count > duplicates[number] then
      if number <= unknown then slot = tallies.slots[peek('<I3', slot)] end
      pieces[#pieces + 1] = pack(LINE, slot, IMPRESSIONS, second, count - duplicates[number])
    end
    from = at + LINE_SIZE
  end
  pieces[#pieces + 1] = sub(lines, from)
  for i, slot in ipairs(joined.clicked_slots) do
    local _, bucket = math.frexp(joined.waits_s[i])
    pieces[#pieces + 1] = pack(LINE, slot, CLICKS + bucket, joined.clicked_seconds[i], 1)
  end
  return table.concat(pieces)
end

local function add_to_journal(state, nonce, lines)
  if lines == '' then return end
  call('HSET', journal_key(state.journal_end), state.journal_end, nonce .. lines)
  state.journal_end = state.journal_end + 1
  state.journal_lines = state.journal_lines + #lines / LINE_SIZE
end

-- Returns the name of each slot's ad, or false where its tally was reset.
local function ad_names(tallies, slots)
  local found, names = get_all(NAMES, slots), {}
  for i, name in ipairs(found) do
    if not name then
      local slot = slots[i]
      slot = tallies.new_names[slot] and slot or tallies.ad_of_cell[slot]
        or sub(call('HGET', page_key(slot), slot) or '', 1, SLOT)
      names[slot] = names[slot] or tallies.new_names[slot] or call('HGET', NAMES, slot)
      name = names[slot]
    end
    found[i] = name and sub(name, 1, 1) ~= RESET and name
  end
  return found
end

-- Returns the campaigns to announce, with a byte 255 between them. It takes lists of `ad_names`.
local function announcement(shown_campaigns, ...)
  local campaigns, seen = { shown_campaigns }, { [shown_campaigns or ''] = true }
  for _, names in ipairs({ ... }) do
    for _, name in ipairs(names) do
      local campaign = name and campaign_of(name)
      if campaign and not seen[campaign] then
        seen[campaign], campaigns[#campaigns + 1] = true, campaign
      end
    end
  end
  return table.concat(campaigns, '\255')
end
