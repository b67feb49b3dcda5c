-- The twins of bucket.ts, window.ts, quota.ts and concurrency.ts in src/limits/algorithms/, which explain them.
-- Each has load, assess, spend and refund. A charge's a, b and c are the figures of its rule; see wire.ts.
-- Every write sets the key's expiry.

local function ttl(freshAt)
  return string.format('%d', math.ceil(math.max(freshAt - now, 0)) + MARGIN)
end

-- Bucket: a string of level, at, interval and capacity, then turnAt, emptyAt and cost for each gap.
-- What was spent under a slower rate follows as 0, emptyAt and interval, which 0.1.0 skips as a gap that has passed.
local bucket = {}
local DUST = 1e-6

local function emptyAt(state)
  return state.at + state.level * state.interval
end

local function saveBucket(state)
  local parts = { struct.pack('<dddd', state.level, state.at, state.interval, state.capacity) }
  for i, gap in ipairs(state.gaps) do
    parts[i + 1] = struct.pack('<ddd', gap.turnAt, gap.emptyAt, gap.cost)
  end
  local slower = state.slower
  if slower then table.insert(parts, struct.pack('<ddd', 0, slower.emptyAt, slower.interval)) end
  redis.call('SET', state.key, table.concat(parts), 'PX', ttl(math.max(emptyAt(state), slower and slower.emptyAt or 0)))
end

local function reportBucket(state, charge)
  charge.remaining = math.max(0, math.floor(state.capacity - state.level + DUST))
  charge.resetIn = state.level * state.interval
end

function bucket.load(key)
  local state = { key = key, level = 0, at = now, interval = 0, capacity = 0, gaps = {} }
  local packed = redis.call('GET', key)
  if not packed then return state end
  local offset
  state.level, state.at, state.interval, state.capacity, offset = struct.unpack('<dddd', packed)
  while offset <= #packed do
    local gap = {}
    gap.turnAt, gap.emptyAt, gap.cost, offset = struct.unpack('<ddd', packed, offset)
    if gap.turnAt == 0 then state.slower = { emptyAt = gap.emptyAt, interval = gap.cost } end
    if gap.turnAt > now then table.insert(state.gaps, gap) end
  end
  return state
end

local function drain(state)
  if state.level > 0 and now > state.at then
    state.level = math.max(0, state.level - (now - state.at) / state.interval)
  end
  state.at = now
end

local function recallSlower(state, slower, interval)
  local level = (slower.emptyAt - now) / slower.interval
  if level > 0 and interval < slower.interval then return end
  state.slower = nil
  if level <= math.max(0, emptyAt(state) - now) / state.interval then return end
  state.level, state.at, state.interval, state.capacity, state.gaps = level, now, slower.interval, level, {}
end

local function convert(state, interval, capacity)
  if interval < state.interval and emptyAt(state) > math.max(now, state.slower and state.slower.emptyAt or 0) then
    state.slower = { emptyAt = emptyAt(state), interval = state.interval }
  end
  local faster = state.level > 0 and math.min(state.interval, interval) or interval
  local spent = math.min(state.level, state.capacity)
  local lastTurnIn = state.level > 0 and (state.level - spent) * state.interval - math.max(0, now - state.at) or 0
  local waitingTime, drainingTime = math.max(0, lastTurnIn), math.max(0, -lastTurnIn)
  local level = math.max(0, spent - drainingTime / faster) + waitingTime / interval
  state.level, state.at, state.interval, state.capacity, state.gaps = level, now, interval, capacity, {}
  return function(time)
    return time <= waitingTime and time or waitingTime + (time - waitingTime) * faster / interval
  end
end

function bucket.assess(state, charge)
  local interval, queue, maxWait = charge.a, charge.b, charge.c
  local actualTime
  if state.slower then recallSlower(state, state.slower, interval) end
  if state.interval == interval and state.capacity == charge.capacity then drain(state)
  else actualTime = convert(state, interval, charge.capacity) end
  local ahead = state.level + math.min(charge.cost, charge.capacity) - charge.capacity
  local untilPlace = (ahead - queue) * interval
  for _, gap in ipairs(state.gaps) do
    untilPlace = untilPlace - gap.cost * interval
  end
  for _, gap in ipairs(state.gaps) do
    if gap.turnAt <= now + untilPlace + DUST * interval then untilPlace = untilPlace + gap.cost * interval end
  end
  local untilFit = math.max(untilPlace, ahead * interval - maxWait)
  charge.fits = untilFit <= DUST * interval
  if charge.fits then charge.wait = ahead > DUST and ahead * interval or 0
  else charge.wait = actualTime and actualTime(untilFit) or untilFit end
  reportBucket(state, charge)
end

function bucket.spend(state, charge)
  state.level = state.level + charge.cost
  charge.mark = emptyAt(state)
  reportBucket(state, charge)
  saveBucket(state)
end

function bucket.refund(state, charge)
  drain(state)
  if state.level == 0 then return end
  local function isLastInLine(time)
    return emptyAt(state) - time < state.interval / 2
  end
  local gaps, turnAt = state.gaps, charge.paidAt + charge.wait
  if charge.b > 0 and state.level > state.capacity + DUST and not isLastInLine(charge.mark) then
    if turnAt <= now then return end
    local place = #gaps + 1
    while place > 1 and gaps[place - 1].turnAt > turnAt do place = place - 1 end
    table.insert(gaps, place, { turnAt = turnAt, emptyAt = charge.mark, cost = charge.cost })
  else
    local undrained = math.max(0, (charge.mark - now) / state.interval)
    state.level = math.max(0, state.level - (undrained > charge.cost - 0.001 and charge.cost or undrained))
    while #gaps > 0 and isLastInLine(gaps[#gaps].emptyAt) do
      state.level = math.max(0, state.level - table.remove(gaps).cost)
    end
  end
  saveBucket(state)
end

-- Window: a list. The first item is total, length and, unless it is 0, longerUntil; each other is a time and a cost.
local window = {}

local function entry(state, index)
  return struct.unpack('<dd', redis.call('LINDEX', state.key, index))
end

local function windowFreshAt(state)
  return state.total > 0 and entry(state, -1) + state.length or 0
end

local function saveWindow(state)
  if state.total == 0 then return redis.call('DEL', state.key) end
  local longerUntil = state.longerUntil > 0 and struct.pack('<d', state.longerUntil) or ''
  redis.call('LSET', state.key, 0, struct.pack('<dd', state.total, state.length) .. longerUntil)
  redis.call('PEXPIRE', state.key, ttl(windowFreshAt(state)))
end

local function forget(state)
  local expired = 0
  while state.total > 0 do
    local at, cost = entry(state, 1)
    if at + state.length > now then break end
    state.total, expired = state.total - cost, expired + 1
    -- The expired entry takes the first item's place.
    redis.call('LPOP', state.key)
  end
  if expired > 0 then saveWindow(state) end
end

-- Calls `visit` with each entry's time and cost, from `index` on, until it returns false. Returns that entry's index.
local function walk(state, index, visit)
  local step = 1
  while true do
    local entries = redis.call('LRANGE', state.key, index, index + step - 1)
    for _, packed in ipairs(entries) do
      if not visit(struct.unpack('<dd', packed)) then return index end
      index = index + 1
    end
    if #entries < step then return index end
    step = math.min(step * 8, 1000)
  end
end

function window.load(key)
  local state = { key = key, total = 0, length = 0, longerUntil = 0 }
  local first = redis.call('LINDEX', key, 0)
  if first then state.total, state.length = struct.unpack('<dd', first) end
  if first and #first > 16 then state.longerUntil = struct.unpack('<d', first, 17) end
  return state
end

function window.assess(state, charge)
  forget(state)
  local length, first, total = math.min(state.length, charge.a), 1, state.total
  if length < state.length then
    first = walk(state, 1, function(at, cost)
      if at + length > now then return false end
      total = total - cost
      return true
    end)
  end
  local excess = total + charge.cost - charge.capacity
  charge.fits, charge.wait = excess <= 0, 0
  if excess > 0 then
    walk(state, first, function(at, cost)
      excess, charge.wait = excess - cost, at + length - now
      return excess > 0
    end)
  end
  charge.remaining = math.max(0, charge.capacity - total)
  charge.resetIn = total > 0 and entry(state, -1) + length - now or 0
end

local function changeLength(state, length)
  if length < state.length and state.total > 0 and state.longerUntil == 0 then
    state.longerUntil = windowFreshAt(state)
  end
  if length > state.length or state.total == 0 or state.longerUntil <= now then
    state.length, state.longerUntil = length, 0
    return forget(state)
  end
  local lastAt, sum = 0, 0
  local first = walk(state, 1, function(at, cost)
    if at + length > now then return false end
    lastAt, sum = at, sum + cost
    return true
  end)
  if first <= 2 then return end
  redis.call('LTRIM', state.key, first - 2, -1)
  redis.call('LSET', state.key, 1, struct.pack('<dd', lastAt, sum))
end

function window.spend(state, charge)
  if state.length ~= charge.a then changeLength(state, charge.a) else state.longerUntil = 0 end
  local at, precision = now + charge.hold, charge.b
  local lastAt, lastCost
  if state.total > 0 then lastAt, lastCost = entry(state, -1) else redis.call('RPUSH', state.key, '') end
  if lastAt and (at <= lastAt or (precision > 0 and math.floor(lastAt / precision) == math.floor(at / precision))) then
    redis.call('LSET', state.key, -1, struct.pack('<dd', math.max(lastAt, at), lastCost + charge.cost))
  else
    redis.call('RPUSH', state.key, struct.pack('<dd', at, charge.cost))
  end
  state.total, charge.mark = state.total + charge.cost, at
  saveWindow(state)
  charge.remaining = math.max(0, charge.remaining - charge.cost)
  charge.resetIn = math.max(lastAt or at, at) + charge.a - at
end

function window.refund(state, charge)
  if state.total == 0 or charge.mark + state.length <= now then return end
  local size = redis.call('LLEN', state.key)
  local index, high = 1, size
  while index < high do
    local middle = math.floor((index + high) / 2)
    if entry(state, middle) >= charge.mark then high = middle else index = middle + 1 end
  end
  if index == size then return end
  local at, cost = entry(state, index)
  local returned = math.min(charge.cost, cost)
  redis.call('LSET', state.key, index, returned < cost and struct.pack('<dd', at, cost - returned) or 'gone')
  if returned == cost then redis.call('LREM', state.key, -1, 'gone') end
  state.total = state.total - returned
  saveWindow(state)
end

-- Quota: a string of used, resetsAt and spentAt for each count; a lone count may lack spentAt. Lua has no calendar,
-- so a, b and c are the period boundaries around the caller's time, and Redis's own clock chooses among them.
local quota = {}
local MAX_COUNTS = 4

local function saveQuota(counts)
  local parts, freshAt = {}, 0
  for i, count in ipairs(counts) do
    parts[i] = struct.pack('<ddd', count.used, count.resetsAt, count.spentAt)
    freshAt = math.max(freshAt, count.resetsAt)
  end
  redis.call('SET', counts.key, table.concat(parts), 'PX', ttl(freshAt))
end

-- Returns start, end and nextEnd.
local function periodOf(charge)
  if now >= charge.a and now < charge.b then return charge.a, charge.b, charge.c end
  if now >= charge.b and now < charge.c then return charge.b, charge.c, 2 * charge.c - charge.b end
  local edge, length = now < charge.a and charge.a or charge.c, charge.b - charge.a
  local start = edge + math.floor((now - edge) / length) * length
  return start, start + length, start + 2 * length
end

local function usedIn(counts, start, ending, nextEnd)
  local carried = 0
  for _, count in ipairs(counts) do
    if count.resetsAt == ending then return count.used end
    local at = count.spentAt > 0 and count.spentAt or count.resetsAt
    if at >= start and at < nextEnd then carried = math.max(carried, count.used) end
  end
  return carried
end

-- Expired counts are left out. Unlike a gateway, Redis would have dropped them had its date been ahead.
function quota.load(key)
  local counts, packed, offset = { key = key }, redis.call('GET', key) or '', 1
  if #packed == 16 then packed = packed .. struct.pack('<d', 0) end
  while offset <= #packed do
    local count = {}
    count.used, count.resetsAt, count.spentAt, offset = struct.unpack('<ddd', packed, offset)
    if count.resetsAt > now then table.insert(counts, count) end
  end
  return counts
end

function quota.assess(counts, charge)
  local start, ending, nextEnd = periodOf(charge)
  local used = usedIn(counts, start, ending, nextEnd)
  charge.fits = used + charge.cost <= charge.capacity
  charge.resetIn = ending - now
  charge.wait = charge.fits and 0 or charge.resetIn
  charge.remaining = math.max(0, charge.capacity - used)
end

function quota.spend(counts, charge)
  local start, ending, nextEnd = periodOf(charge)
  local own = { used = usedIn(counts, start, ending, nextEnd), resetsAt = ending, spentAt = now }
  local kept = { own, key = counts.key }
  if #counts > 1 then table.sort(counts, function(a, b) return a.resetsAt > b.resetsAt end) end
  for _, count in ipairs(counts) do
    if count.resetsAt ~= ending and #kept < MAX_COUNTS then table.insert(kept, count) end
  end
  for _, count in ipairs(kept) do
    if count.spentAt < ending then count.used, count.spentAt = math.max(0, count.used + charge.cost), now end
  end
  charge.remaining, charge.mark = charge.remaining - charge.cost, ending
  saveQuota(kept)
end

function quota.refund(counts, charge)
  local isCurrent, _, ending = false, periodOf(charge)
  for _, count in ipairs(counts) do
    isCurrent = isCurrent or count.resetsAt == charge.mark
    if count.spentAt < ending then count.used = math.max(0, count.used - charge.cost) end
  end
  if isCurrent then saveQuota(counts) end
end

-- Concurrency: a sorted set of requests, each scored by when it lapses unless its owner renews it.
local concurrency = {}
local HOLD_FOR = 8000

local function member(charge)
  return string.format('%s:%d', ARGV[2], charge.mark)
end

function concurrency.load(key)
  return { key = key, inProgress = redis.call('ZCOUNT', key, string.format('(%d', now), '+inf') }
end

function concurrency.assess(state, charge)
  charge.remaining = math.max(0, charge.capacity - state.inProgress)
  charge.fits = charge.remaining > 0
  charge.wait, charge.resetIn = charge.fits and 0 or 1000, 1000
end

function concurrency.assert(state, charge)
  redis.call('ZADD', state.key, string.format('%d', now + HOLD_FOR), member(charge))
  redis.call('PEXPIRE', state.key, ttl(now + HOLD_FOR))
end

function concurrency.spend(state, charge)
  concurrency.assert(state, charge)
  redis.call('ZREMRANGEBYSCORE', state.key, '-inf', string.format('%d', now))
  charge.remaining = charge.remaining - 1
end

function concurrency.refund(state, charge)
  redis.call('ZREM', state.key, member(charge))
end

local ALGORITHMS = { bucket, window, quota, concurrency }
