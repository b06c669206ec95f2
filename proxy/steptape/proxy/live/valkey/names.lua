-- The filter of names is one string, so that Valkey cannot lose a part of it:
-- 16 bytes of its id, 16 of the edition that it is finished for, and then the bits.
local ID, EDITION, HEADER = 0, 16, 32

local key, action = KEYS[1], ARGV[1]
local count = (redis.call('STRLEN', key) - HEADER) * 8

local function field(offset)
  return redis.call('GETRANGE', key, offset, offset + 15)
end

-- Calls `visit` with each bit of these names, until it gives something.
local function each_bit(bits_a_name, hashes, visit)
  for at = 1, #hashes, 8 do
    local place, step = struct.unpack('<I4I4', hashes, at)
    for _ = 1, tonumber(bits_a_name) do
      place = (place + step) % count
      local found = visit(HEADER * 8 + place)
      if found then return found end
    end
  end
end

if action == 'begin' then
  if count <= 0 then
    redis.call('SETRANGE', key, HEADER + ARGV[3] - 1, '\0')
    redis.call('SETRANGE', key, ID, ARGV[2])
    redis.call('EXPIRE', key, ARGV[4])
  end
  return field(ID)
elseif count <= 0 then
  return nil
elseif action == 'add' then
  each_bit(ARGV[2], ARGV[3], function(bit) redis.call('SETBIT', key, bit, 1) end)
elseif action == 'finish' and field(ID) == ARGV[2] then
  redis.call('SETRANGE', key, EDITION, ARGV[3])
elseif action == 'has' and field(EDITION) == ARGV[4] then
  return each_bit(ARGV[2], ARGV[3], function(bit) return redis.call('GETBIT', key, bit) == 0 and 0 end) or 1
end
