# The fixed settings of flink-cluster.sh, which adds those that depend on the machine.
jobmanager.rpc.address: 127.0.0.1
jobmanager.bind-host: 127.0.0.1
rest.address: 127.0.0.1
rest.bind-address: 127.0.0.1
taskmanager.host: 127.0.0.1
taskmanager.bind-host: 127.0.0.1
taskmanager.load-balance.mode: SLOTS
classloader.resolve-order: parent-first

# A dead task manager is removed after two failed heartbeat RPCs, and its tasks are retried. heartbeat.timeout applies
# only to one that hangs. The attempt limit is low because invalid input fails every attempt.
heartbeat.interval: 1000
heartbeat.timeout: 30000
restart-strategy.type: fixed-delay
restart-strategy.fixed-delay.attempts: 4
restart-strategy.fixed-delay.delay: 3s

# By default each output of a running stage reserves 512 buffers, and a graph with many branches exhausts the pool.
taskmanager.network.sort-shuffle.min-buffers: 64

# Flink's launch scripts derive these from the total memory. They are not used here, so each must be set.
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
taskmanager.memory.task.off-heap.size: 256m
taskmanager.memory.jvm-metaspace.size: 256m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.jvm-overhead.max: 192m
