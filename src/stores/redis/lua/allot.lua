-- The Lua twin of src/protect/capacity/coordinator.ts, which explains the arithmetic.
-- KEYS[1] holds the ledger, and ARGV[2] is the PermitRequest as JSON.
-- Gateways of release 0.1 may share the ledger. They have no report, and their own script deals out their turns.
-- An owner with permits to collect is sent ARGV[4] on the channel ARGV[3] .. owner.
local HOLD_FOR, FRESH_FOR, HORIZON, LEAD_FOR = 8000, 500, 20, 3000

local request = cjson.decode(ARGV[2])
local packed = redis.call('GET', KEYS[1])
local ledger = packed and cmsgpack.unpack(packed)
  or { members = {}, level = 0, paidAt = 0, interval = 0, burst = 1, slots = 0, leader = '', ledUntil = 0, pauses = {} }

local function enrol()
  local members, me = {}, nil
  for _, member in ipairs(ledger.members) do
    if now - member.seenAt < HOLD_FOR then
      if now - member.seenAt >= FRESH_FOR then member.wants, member.turns = 0, {} end
      if member.owner == request.owner then me = member end
      table.insert(members, member)
    end
  end
  if not me then
    me = { owner = request.owner, pass = 0, turns = {} }
    table.insert(members, me)
  end
  ledger.members = members
  me.held, me.wants, me.seenAt = request.held, math.max(0, request.wants - #me.turns), now
  me.report = request.report
  me.lane, me.clients, me.cost, me.pass = request.lane, request.clients, request.cost, math.max(me.pass, ledger.level)
  return me
end

local function settleFigures()
  if not request.isEstimated or ledger.slots == 0 or ledger.leader == request.owner then
    ledger.slots = request.slots
  end
  if request.held + request.takes > 0 and (ledger.leader == request.owner or now >= ledger.ledUntil) then
    ledger.leader, ledger.ledUntil = request.owner, now + LEAD_FOR
  end
  if ledger.paidAt > now and (ledger.interval ~= request.interval or ledger.burst ~= request.burst) then
    local owed = ledger.interval > 0 and (ledger.paidAt - now) / ledger.interval or 0
    ledger.paidAt = now
      + (math.min(owed, ledger.burst, request.burst) + math.max(0, owed - ledger.burst)) * request.interval
  end
  ledger.interval, ledger.burst = request.interval, request.burst
  if request.extraTurns > 0 then
    ledger.paidAt = math.max(ledger.paidAt, now) + request.extraTurns * request.interval
  end
  local pauses, isRenewed = {}, {}
  for _, pause in ipairs(request.pauses) do isRenewed[pause[1]] = true end
  for _, pause in ipairs(ledger.pauses) do
    if pause[2] > now and not isRenewed[pause[1]] then table.insert(pauses, pause) end
  end
  for _, pause in ipairs(request.pauses) do table.insert(pauses, { pause[1], now + pause[2] }) end
  ledger.pauses = pauses
end

local function neediest()
  local best
  for _, member in ipairs(ledger.members) do
    local isBetter = not best or member.lane < best.lane or (member.lane == best.lane and member.pass < best.pass)
    if member.report and member.wants > 0 and isBetter then best = member end
  end
  return best
end

local me = enrol()
settleFigures()
local wake, askAgainAt = {}, 0
for _, member in ipairs(ledger.members) do
  if request.wakes and member ~= me then table.insert(wake, member.owner) end
end
while true do
  local chosen = neediest()
  if not chosen then break end
  local turn = math.max(now, ledger.paidAt - (request.burst - 1) * request.interval)
  if turn > now + HORIZON then
    askAgainAt = turn - HORIZON / 2
    break
  end
  ledger.paidAt = math.max(ledger.paidAt, now) + chosen.cost * request.interval
  ledger.level = math.max(ledger.level, chosen.pass)
  chosen.pass, chosen.wants = chosen.pass + chosen.cost / chosen.clients, chosen.wants - 1
  table.insert(chosen.turns, turn)
  if #chosen.turns == 1 and chosen ~= me and not request.wakes then table.insert(wake, chosen.owner) end
end

-- Times go as text, since Redis would cut them to whole numbers.
local function exact(number)
  return string.format('%.17g', number)
end
local peers, free = {}, ledger.slots - me.held
for _, member in ipairs(ledger.members) do
  if member ~= me then
    local held = member.held + (member.report and 0 or #member.turns)
    table.insert(peers, { member.owner, held, member.wants, member.report or '', exact(now - member.seenAt) })
    free = free - held
  end
end
local given = math.max(0, math.min(request.takes, free))
local turns, clients, keepUntil = me.turns, 0, math.max(now + HOLD_FOR, ledger.paidAt)
me.turns, me.held = {}, me.held + given
for _, member in ipairs(ledger.members) do clients = clients + (member.wants > 0 and member.clients or 0) end
for _, pause in ipairs(ledger.pauses) do keepUntil = math.max(keepUntil, pause[2]) end

redis.call('SET', KEYS[1], cmsgpack.pack(ledger), 'PX', string.format('%d', keepUntil - now + MARGIN))
-- An ACL may forbid the channel. Those who wait also ask again by themselves.
for _, owner in ipairs(wake) do redis.pcall('PUBLISH', ARGV[3] .. owner, ARGV[4]) end

local pauses = {}
for i, turn in ipairs(turns) do turns[i] = exact(turn) end
for i, pause in ipairs(ledger.pauses) do pauses[i] = { pause[1], exact(pause[2]) } end
return { exact(now), turns, exact(askAgainAt), ledger.slots, ledger.leader, given, peers, clients, pauses, wake }
