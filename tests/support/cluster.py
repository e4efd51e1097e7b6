"""Two Ray nodes on loopback, each with its own $DISK. Prints the address and the second's pid."""

import os
import signal

from ray.cluster_utils import Cluster

QUICK_TO_MISS_A_NODE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_failure_threshold": 5,
}

if __name__ == "__main__":
    cluster = Cluster()
    head = {"include_dashboard": False, "_system_config": QUICK_TO_MISS_A_NODE}
    for disk, options in [("head", head), ("doomed", {})]:
        os.environ["DISK"] = os.path.abspath(disk)
        node = cluster.add_node(
            num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=80_000_000, **options
        )
    print(cluster.address, node.all_processes["raylet"][0].process.pid, flush=True)
    signal.pause()
