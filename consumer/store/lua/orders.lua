-- Returns the key and the entry of each order in ARGV[1], keys end to end, that this shard has.

local orders, found = open_tables().orders, {}
for at = 1, #ARGV[1], KEY do
  local key = sub(ARGV[1], at, at + KEY - 1)
  local bucket, _, places = look_up(orders, key)
  if places[1] then found[#found + 1] = key .. sub(bucket, places[1], places[1] + orders.size - 1) end
end
return found
