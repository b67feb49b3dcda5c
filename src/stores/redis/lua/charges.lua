-- Carries out a batch of operations, one on each key. ARGV[2] names the caller, and ARGV[3] holds the operations.
-- wire.ts has the layout of those and of the answers.
local TAKE, TAKE_LAST, DRAW, REFUND, ASSERT, PEEK, RESET = 1, 2, 3, 4, 5, 6, 7

local function pay(charge)
  charge.algorithm.spend(charge.state, charge)
  charge.paid, charge.paidAt = true, now
end

local charges, requestCharges, isVetoed, offset = {}, {}, false, 1
for i, key in ipairs(KEYS) do
  local op, kind, cost, capacity, a, b, c, mark, paidAt, wait, dryRun, hold, part
  op, kind, cost, capacity, a, b, c, mark, paidAt, wait, dryRun, hold, part, offset =
    struct.unpack('<ddddddddddddd', ARGV[3], offset)
  if op == RESET then redis.call('DEL', key) end
  local algorithm = ALGORITHMS[kind]
  -- A key that holds something else fails its own request, and not the whole batch.
  local isLoaded, state = pcall(algorithm.load, key)
  local charge = {
    algorithm = algorithm, state = state, cost = cost, capacity = capacity, a = a, b = b, c = c, hold = hold,
    mark = mark, paidAt = paidAt, wait = wait, fits = false, paid = false, remaining = 0, resetIn = 0,
  }
  charges[i] = charge

  if not isLoaded then
    charge.isUnreadable = true
  elseif op == REFUND then
    algorithm.refund(state, charge)
  elseif op == ASSERT then
    algorithm.assert(state, charge)
  elseif op == DRAW then
    charge.cost = 1
    algorithm.assess(state, charge)
    charge.cost = math.min(cost, math.floor(charge.remaining * part))
    if charge.cost > 0 then pay(charge) end
  else
    algorithm.assess(state, charge)
  end

  if op == TAKE or op == TAKE_LAST then
    table.insert(requestCharges, charge)
    isVetoed = isVetoed or not isLoaded or not (charge.fits or dryRun == 1)
  end
  if op == TAKE_LAST then
    for _, pending in ipairs(requestCharges) do
      if pending.fits and not isVetoed then pay(pending) end
    end
    requestCharges, isVetoed = {}, false
  end
end

local answers = {}
for i, c in ipairs(charges) do
  answers[i] = struct.pack('<dddddddd',
    c.isUnreadable and -1 or c.fits and 1 or 0, c.wait, c.remaining, c.resetIn, c.paid and 1 or 0, c.paidAt, c.mark, c.cost)
end
return table.concat(answers)
