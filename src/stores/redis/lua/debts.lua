-- Adds what gateways spent alone while Redis was away. ARGV[2] lists the debts as JSON. Each has two keys: its counter,
-- and a receipt of the version and the total that have been added. So a debt can be sent any number of times.
local function addBack(algorithm, state, debt)
  algorithm.assess(state, debt)
  if algorithm == quota then
    if select(2, periodOf(debt)) == debt.resetsAt then quota.spend(state, debt) end
    return
  end
  if algorithm == bucket then debt.cost = debt.cost - debt.age / debt.a end
  debt.cost, debt.hold = math.min(debt.cost, debt.remaining), -debt.age
  if debt.cost > 0 then algorithm.spend(state, debt) end
end

for i, debt in ipairs(cjson.decode(ARGV[2])) do
  local algorithm, receiptKey = ALGORITHMS[debt.kind], KEYS[2 * i]
  local receipt, version, added = redis.call('GET', receiptKey), 0, 0
  if receipt then version, added = struct.unpack('<dd', receipt) end
  local isLoaded, state = pcall(algorithm.load, KEYS[2 * i - 1])
  if isLoaded and debt.version > version then
    redis.call('SET', receiptKey, struct.pack('<dd', debt.version, debt.cost), 'PX', ttl(now + debt.receiptTime))
    debt.cost = debt.cost - added
    addBack(algorithm, state, debt)
  end
end
return 0
