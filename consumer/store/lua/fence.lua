-- Stops counting into a shard in format 1, and gives its positions and state to this shard.
-- Returns the time of the call that did so, or 0 if the old shard never counted or is deleted.
--
-- KEYS[10..11]  the old shard's state and positions
-- ARGV[1]       the time in ms

local OLD_STATE, OLD_POSITIONS = KEYS[10], KEYS[11]
-- These describe the join's contents and the tallies, which are counted afresh as they move.
local NOT_COPIED = { entries = 1, waiting = 1, last_slot = 1, sweep_cursor = 1, swept_s = 1 }

local fenced_ms, positions = call('HGET', OLD_STATE, 'fenced_ms'), call('HGETALL', OLD_POSITIONS)
if fenced_ms or #positions == 0 or call('HLEN', POSITIONS) > 0 then return fenced_ms or 0 end

local state = call('HGETALL', OLD_STATE)
for i = 1, #state, 2 do
  if not NOT_COPIED[state[i]] then call('HSET', STATE, state[i], state[i + 1]) end
end
for i = 1, #positions, 2 do
  call('HSET', POSITIONS, positions[i], positions[i + 1])
  -- An old worker reads the same offset from this, but its compare-and-set is on the text.
  call('HSET', OLD_POSITIONS, positions[i], '0' .. positions[i + 1])
end
call('HSET', OLD_STATE, 'fenced_ms', ARGV[1])
return ARGV[1]
