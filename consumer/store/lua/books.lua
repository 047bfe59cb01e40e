-- Gives books a new head and a new segment each. Returns 1, or writes nothing and returns 0 if
-- any of them has changed, or if the journal no longer has the entries that the rows came from.
--
-- ARGV[1..2]  where those entries end, and the nonce of the last; 0 and nothing if there are none
-- ARGV[3..]   for each book: its first slot; the nonce of its head, or nothing; its new head; the
--             new segment, whose id is that head's nonce; the ids of the segments that go; and
--             the id and the rows of a new segment of orders, or nothing

if (nonce_before(tonumber(ARGV[1])) or '') ~= ARGV[2] then return 0 end
for i = 3, #ARGV, 6 do
  local head = call('HGET', HEADS, ARGV[i]) or ''
  local exists = call('HEXISTS', NAMES, ARGV[i]) + call('HEXISTS', PAGES, ARGV[i]) > 0
  if sub(head, 1, NONCE) ~= ARGV[i + 1] or not exists then return 0 end
end

for i = 3, #ARGV, 6 do
  local key, head, orders = book_key(ARGV[i]), ARGV[i + 2], ARGV[i + 5]
  call('HSET', HEADS, ARGV[i], head)
  call('HSET', key, sub(head, 1, NONCE), ARGV[i + 3])
  if orders ~= '' then call('HSET', key, sub(orders, 1, NONCE), sub(orders, NONCE + 1)) end
  call_in_pieces('HDEL', key, cut(ARGV[i + 4], 'c' .. NONCE, NONCE))
end
call('HSET', STATE, 'heads_version', redis.sha1hex(sub(ARGV[5], 1, NONCE)))
return 1
