-- How far the partitions are read. Time for expiry is their watermarks, never a clock.

-- Returns the least watermark and every hold, of all topics but those in the set `left_out`.
local function watermark_and_holds(left_out)
  local watermark_s, holds, positions = nil, {}, call('HGETALL', POSITIONS)
  local any_left_out = next(left_out) ~= nil
  for i = 2, #positions, 2 do
    local position = positions[i]
    if not (any_left_out and left_out[string.match(positions[i - 1], '[^:]+')]) then
      watermark_s = math.min(watermark_s or math.huge, tonumber(string.match(position, ' (%d+) ')))
      if find(position, '..', 1, true) then
        for from_s, to_s in string.gmatch(position, ' (%d+)%.%.(%d+)') do
          holds[#holds + 1] = { tonumber(from_s), tonumber(to_s) }
        end
      end
    end
  end
  table.sort(holds, function(a, b) return a[1] < b[1] end)
  return watermark_s or 0, holds
end
