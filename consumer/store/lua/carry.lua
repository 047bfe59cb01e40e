-- Takes in clicked ids and orders from the shards that a rebuild replaces. An order is credited as
-- any other. In place of a slot, each entry has the number of an unknown tally, or 0 for none.
--
-- ARGV[1]     the plan, as for count.lua
-- ARGV[2..3]  clicked ids, and orders: the first 2 bytes of each one's key, and its entry
-- ARGV[4..]   the unknown tallies, as for count.lua

local plan = cjson.decode(ARGV[1])
local state, sales = slot_cursors(), open_sales(plan)
local tallies = unknown_tallies(4, plan, state)

local function carried_slot(entry)
  local number = peek('<I3', entry.slot)
  return number == 0 and pack('<I3', NO_TALLY) or slot_of(tallies, number)
end

for at = 1, #ARGV[2], 2 + sales.clicked.size do
  local shown = read_clicked(ARGV[2], at + 2)
  shown.slot = carried_slot(shown)
  remember(sales, sub(ARGV[2], at, at + KEY - 1), shown)
end
for at = 1, #ARGV[3], 2 + sales.orders.size do
  local order = read_order(ARGV[3], at + 2)
  order.slot = carried_slot(order)
  offer(sales, sub(ARGV[3], at, at + KEY - 1), order)
end

store_tallies(tallies, plan.nonce)
set_all(STATE, state)
store_sales_and_lines(sales)
