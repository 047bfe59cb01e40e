-- Withdraws the conversions that are beaten by another shard's for the same order, and notes how
-- far the shards' logs are compared. Returns 1, or writes nothing and returns 0 if that has changed.
--
-- ARGV[1]     JSON of a `nonce`; a `channel`; `arrival_s`, which the rivals' orders are given; and
--             `compared_s`: all orders from records before that time are compared, unless it is 0
-- ARGV[2..3]  the places in the logs, as they are expected and as they are from now on
-- ARGV[4..]   the key and the entry of each rival

local plan, TRIMMED_A_CALL = cjson.decode(ARGV[1]), 1000
local stored = call('HMGET', STATE, 'compared', 'pass_horizon_s')
if (stored[1] or '') ~= ARGV[2] or call('HLEN', POSITIONS) == 0 then return 0 end

local sales = open_sales(plan)
for i = 4, #ARGV do
  local key, rival = sub(ARGV[i], 1, KEY), read_order(ARGV[i], KEY + 1)
  local _, _, places = look_up(sales.orders, key)
  rival.slot, rival.arrival_s = WAITING, plan.arrival_s
  if places[1] then offer(sales, key, rival) end
end

local campaigns = announcement(nil, ad_names(NO_TALLIES, sales.slots))
if campaigns ~= '' and plan.channel ~= '' then call('PUBLISH', plan.channel, campaigns) end
if #sales.lines > 0 then store_sales_and_lines(sales) else store_sales(sales) end
call('HSET', STATE, 'compared', ARGV[3])
if plan.compared_s > 0 then call('HSET', STATE, 'compared_s', plan.compared_s) end

local start, stop = log_bounds()
for number = start, math.min(stop, start + TRIMMED_A_CALL) - 1 do
  local arrival_s = peek('<I4', call('HGET', log_key(number), number), NONCE + 1)
  if arrival_s >= (tonumber(stored[2]) or 0) then break end
  call('HDEL', log_key(number), number)
  call('HSET', STATE, 'credited_start', number + 1)
end
return 1
