-- Finds the tallies that a batch names, and what its events add to them. Nothing here writes.

-- A line of the journal is a slot, what was counted, the second of the impression, and how many.
-- A click's kind is CLICKS plus the number of bits in its delay in seconds.
local LINE, IMPRESSIONS, CLICKS = '<c3BI4I2', 0, 1

local function campaign_of(name) return sub(name, 1, find(name, '\255', 1, true) - 1) end

-- Returns each name's slot, the numbers of the names that are new, and of those with no room.
local function slots_of(names, plan, state)
  local slots, new, no_room, sizes = get_all(SLOTS, names), {}, {}, {}
  local tallies, campaigns, limits = call('HLEN', SLOTS), call('HLEN', OPEN), plan.limits
  for i, name in ipairs(names) do
    if not slots[i] then
      local campaign = campaign_of(name)
      local size = sizes[campaign] or math.max(0, call('HSTRLEN', OPEN, campaign) - NONCE) / SLOT
      local room = tallies < limits.tallies and size < limits.ads
        and (size > 0 or campaigns < limits.campaigns)
      if room or plan.admitted[i] then
        if size == 0 then campaigns = campaigns + 1 end
        tallies, sizes[campaign], slots[i], new[#new + 1] = tallies + 1, size + 1, free_slot(state), i
      else
        no_room[#no_room + 1] = i
      end
    end
  end
  return slots, new, no_room
end

-- Returns the journal's lines, and the impressions by the number of their name.
local function lines_of(rows, joined)
  local lines, n, shown = {}, 0, {}
  for row, count in ipairs(joined.shown) do
    if count > 0 then
      local name = rows.names[row]
      n, shown[name] = n + 1, (shown[name] or 0) + count
      lines[n] = pack(LINE, rows.slots[row], IMPRESSIONS, rows.seconds[row], count)
    end
  end
  for i, slot in ipairs(joined.clicked_slots) do
    local _, bucket = math.frexp(joined.waits_s[i])
    lines[n + i] = pack(LINE, slot, CLICKS + bucket, joined.clicked_seconds[i], 1)
  end
  return lines, shown
end

-- Returns what to set in SLOTS, NAMES and OPEN for the new tallies that were counted into.
local function enrol(names, slots, new, shown, nonce)
  local by_name, by_slot, open = {}, {}, {}
  for _, i in ipairs(new) do
    if shown[i] then
      local campaign = campaign_of(names[i])
      by_name[names[i]], by_slot[slots[i]] = slots[i], names[i]
      open[campaign] = (open[campaign] or '') .. slots[i]
    end
  end
  for campaign, added in pairs(open) do
    open[campaign] = sub(call('HGET', OPEN, campaign) or '', 1, -NONCE - 1) .. added .. nonce
  end
  return by_name, by_slot, open
end

-- Returns flat triples of name, impressions and clicks. Tallies that were reset gain nothing.
local function gains_of(names, shown, clicked_slots, new_names)
  local gains, n = {}, 0
  for i, count in pairs(shown) do
    gains[n + 1], gains[n + 2], gains[n + 3], n = names[i], count, 0, n + 3
  end
  local slots, clicks = {}, {}
  for _, slot in ipairs(clicked_slots) do
    if not clicks[slot] then slots[#slots + 1] = slot end
    clicks[slot] = (clicks[slot] or 0) + 1
  end
  for i, stored in ipairs(get_all(NAMES, slots)) do
    local name = stored or new_names[slots[i]]
    if name and sub(name, 1, 1) ~= RESET then
      gains[n + 1], gains[n + 2], gains[n + 3], n = name, 0, clicks[slots[i]], n + 3
    end
  end
  return gains
end

local function campaigns_of(gains)
  local campaigns, seen = {}, {}
  for n = 1, #gains, 3 do
    local campaign = campaign_of(gains[n])
    if not seen[campaign] then seen[campaign], campaigns[#campaigns + 1] = true, campaign end
  end
  return campaigns
end
