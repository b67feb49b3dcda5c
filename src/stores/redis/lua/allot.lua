-- The Lua twin of src/protect/sharing/ledger.ts, which explains the arithmetic.
-- KEYS[1] holds the ledger, and ARGV[2] is the Call as JSON. Returns the Bulletin as JSON, and publishes the others'
-- on the channel ARGV[3], after the upstream's name, ARGV[4].
-- Gateways of release 0.1 may share the ledger. They have no report, and their own script serves them.
local SHARE_KEPT_FOR, MOST_PIECES, LEAST_WEIGHT = 6500, 64, 1e-6

local call = cjson.decode(ARGV[2])
local packed = redis.call('GET', KEYS[1])
local ledger = packed and cmsgpack.unpack(packed)
  or { members = {}, level = 0, paidAt = 0, interval = 0, burst = 1, slots = 0, leader = '', ledUntil = 0, pauses = {} }
local changed = {}

local function lapsesAt(member)
  return member.lapsesAt or member.seenAt + 1500
end

local function heldBy(member)
  return member.held + #member.turns
end

local function enrol()
  local members, former = {}, nil
  for _, member in ipairs(ledger.members) do
    if now < lapsesAt(member) + SHARE_KEPT_FOR then
      if member.owner == call.owner then former = member else table.insert(members, member) end
    end
  end
  for _, member in ipairs(members) do
    if member.report and now >= member.lapsesAt + member.drainsIn then
      local kept = math.min(member.share, math.floor(ledger.slots / (#members + 1)))
      if member.held ~= kept then member.held, changed[member] = kept, true end
    end
  end
  -- The script of release 0.1 sets a slot aside, in `turns`, for each of a member's `wants`.
  local slotsOnWay = former and now < former.lapsesAt and math.max(0, former.received - call.received) + #former.turns or 0
  local turnsOnWay = math.max(0, (former and former.dealt or 0) - call.dealt)
  local pass = math.max(former and former.pass or 0, ledger.level)
  local me = { wants = math.max(0, call.lacks - slotsOnWay), turns = {}, lane = 1, pass = pass, clients = 1, cost = 1 }
  for _, field in ipairs({ 'owner', 'report', 'flow', 'lead', 'share', 'drainsIn', 'piece', 'isListening' }) do
    me[field] = call[field]
  end
  me.held, me.received = call.held + slotsOnWay, call.received + slotsOnWay
  me.asks, me.dealt = math.max(0, call.asks - turnsOnWay), call.dealt + turnsOnWay
  me.credit, me.seenAt, me.lapsesAt = former and former.credit or 0, ledger.version, now + call.renewsIn
  if call.manner ~= 'leaving' then table.insert(members, me) end
  ledger.members = members
  return me
end

local function liveMember(owner)
  for _, member in ipairs(ledger.members) do
    if member.owner == owner and member.report and now < member.lapsesAt then return member end
  end
end

local function settleFigures()
  if not call.isEstimated or ledger.slots == 0 or ledger.leader == call.owner then ledger.slots = call.slots end
  if not liveMember(ledger.leader) then ledger.leader = call.owner end
  ledger.ledUntil = now + SHARE_KEPT_FOR
  if call.unused and call.unused[2] == ledger.paidAt then ledger.paidAt = call.unused[1] end
  if ledger.paidAt > now and (ledger.interval ~= call.interval or ledger.burst ~= call.burst) then
    local owed = ledger.interval > 0 and (ledger.paidAt - now) / ledger.interval or 0
    ledger.paidAt = now + (math.min(owed, ledger.burst, call.burst) + math.max(0, owed - ledger.burst)) * call.interval
  end
  if call.spentFor > 0 then ledger.paidAt = math.max(ledger.paidAt, now + call.spentFor) end
  ledger.interval, ledger.burst = call.interval, call.burst
  local pauses, isRenewed = {}, {}
  for _, pause in ipairs(call.pauses) do isRenewed[pause[1]] = true end
  for _, pause in ipairs(ledger.pauses) do
    if pause[2] > now and not isRenewed[pause[1]] then table.insert(pauses, pause) end
  end
  for _, pause in ipairs(call.pauses) do table.insert(pauses, { pause[1], now + pause[2] }) end
  ledger.pauses = pauses
end

local function giveSlots()
  local free = ledger.slots
  for _, member in ipairs(ledger.members) do free = free - heldBy(member) end
  for _, target in ipairs(call.targets) do
    local member = free > 0 and liveMember(target[1])
    local given = member and math.min(free, target[2] - member.held) or 0
    if given > 0 then
      member.held, member.received, free, changed[member] = member.held + given, member.received + given, free - given, true
    end
  end
end

local function dealTurns()
  local weights, members, flow, lead, turns = {}, {}, 0, 0, {}
  if call.interval == 0 then return turns end
  for _, weight in ipairs(call.weights) do weights[weight[1]] = weight[2] end
  for _, member in ipairs(ledger.members) do
    local canHear = member.isListening or member.owner == call.owner
    if canHear and now < member.lapsesAt and weights[member.owner] then
      table.insert(members, member)
      flow = flow + member.flow
    end
  end
  for _, member in ipairs(members) do
    if member.asks >= 1 or flow > 0 then lead = math.max(lead, member.lead) end
  end
  local last = now + lead + call.horizon + (call.burst - 1) * call.interval
  local from = math.max(ledger.paidAt, now + lead)
  local grain = math.ceil((last - from) / call.interval / MOST_PIECES)
  while from <= last + 1e-3 do
    local asking, parts, whole, taker, highest = {}, {}, 0, nil, nil
    for _, member in ipairs(members) do
      if member.asks >= 1 then table.insert(asking, member) end
    end
    local takers = (#asking > 0 or flow == 0) and asking or members
    for i, member in ipairs(takers) do
      parts[i] = takers == asking and weights[member.owner] + LEAST_WEIGHT or member.flow + flow / (2 * #members)
      whole = whole + parts[i]
    end
    for i, member in ipairs(takers) do
      local due = (member.credit + member.piece * parts[i] / whole) / member.piece
      if not taker or due > highest then taker, highest = member, due end
    end
    if not taker then break end
    local size = math.min(math.max(taker.piece, grain), flow > 0 and math.huge or math.floor(taker.asks))
    for i, member in ipairs(takers) do member.credit = member.credit + size * parts[i] / whole end
    for _, member in ipairs(members) do member.asks = member.asks + member.flow * size end
    taker.credit, taker.asks, taker.dealt = taker.credit - size, math.max(0, taker.asks - size), taker.dealt + size
    changed[taker] = true
    table.insert(turns, { taker.owner, from, from + size * call.interval })
    from = from + size * call.interval * call.stretch
    ledger.paidAt = from
  end
  return turns
end

ledger.version = math.max((ledger.version or 0) + 1e-3, now)
local me = enrol()
settleFigures()
giveSlots()
local turns = dealTurns()

local keepUntil = math.max(now, ledger.paidAt)
for _, member in ipairs(ledger.members) do keepUntil = math.max(keepUntil, lapsesAt(member) + SHARE_KEPT_FOR) end
for _, pause in ipairs(ledger.pauses) do keepUntil = math.max(keepUntil, pause[2]) end
redis.call('SET', KEYS[1], cmsgpack.pack(ledger), 'PX', string.format('%d', keepUntil - now + MARGIN))

-- cjson would round times to 14 digits, and write an empty list as an object.
local ROW = '{"owner":%s,"held":%d,"received":%d,"asks":%.17g,"dealt":%d,"flow":%.17g,"lead":%.17g,'
  .. '"seenAt":%.17g,"lapsesAt":%.17g,"report":%s}'
local BULLETIN = '{"now":%.17g,"version":%.17g,"caller":%s,"news":%s,"slots":%d,"leader":%s,"paidAt":%.17g,'
  .. '"rows":[%s],"turns":[%s],"pauses":[%s]}'
local text = cjson.encode

local function rowOf(member, report)
  return ROW:format(text(member.owner), heldBy(member), member.received or 0, member.asks or member.wants,
    member.dealt or 0, member.flow or 0, member.lead or 0, member.seenAt, lapsesAt(member), text(report or ''))
end

local rows, changes, pauses = {}, {}, {}
for i, member in ipairs(ledger.members) do
  rows[i] = rowOf(member, member.report)
  if member == me or changed[member] then table.insert(changes, member == me and rows[i] or rowOf(member)) end
end
for i, turn in ipairs(turns) do turns[i] = ('[%s,%.17g,%.17g]'):format(text(turn[1]), turn[2], turn[3]) end
for i, pause in ipairs(ledger.pauses) do pauses[i] = ('[%s,%.17g]'):format(text(pause[1]), pause[2]) end

local function bulletinOf(news, rows)
  return BULLETIN:format(now, ledger.version, text(call.owner), text(news), ledger.slots, text(ledger.leader),
    ledger.paidAt, table.concat(rows, ','), table.concat(turns, ','), table.concat(pauses, ','))
end

-- An ACL may forbid the channel. Those who hear nothing call more often.
if call.manner ~= 'quiet' then
  redis.pcall('PUBLISH', ARGV[3], '[' .. text(ARGV[4]) .. ',' .. bulletinOf(call.news, changes) .. ']')
end
return bulletinOf('', rows)
