-- Deletes the journal's entries that books now hold. Returns 1, or writes nothing and returns 0 if
-- those entries or books have changed, as when Redis has gone back in time since they were folded.
--
-- ARGV[1..2]  where the entries end, and the nonce of the last
-- ARGV[3..]   for each book that holds any of their lines: its first slot, and its head's nonce

local stop, LINE_SIZE = tonumber(ARGV[1]), 10
if nonce_before(stop) ~= ARGV[2] then return 0 end
for i = 3, #ARGV, 2 do
  if sub(call('HGET', HEADS, ARGV[i]) or '', 1, NONCE) ~= ARGV[i + 1] then return 0 end
end

local state = read_state({ journal_start = 0, journal_lines = 0 })
local lines = state.journal_lines
for number = state.journal_start, stop - 1 do
  local key = journal_key(number)
  lines = lines - (call('HSTRLEN', key, number) - NONCE) / LINE_SIZE
  call('HDEL', key, number)
end
set_all(STATE, { journal_start = stop, journal_lines = lines })
return 1
