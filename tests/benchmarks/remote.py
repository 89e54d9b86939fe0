"""Runs `bench` with the target on an RPC server behind a delay.

python -m tests.benchmarks.remote ROUND_TRIP_MS BENCH_ARGUMENTS...
"""

import subprocess
import sys

from app.system.machine import usable_cores
from tests.support.rpc import delayed, rpc_server
from tests.support.running import COMMAND

if __name__ == "__main__":
    with rpc_server(usable_cores()) as (address, _), delayed(address, float(sys.argv[1])) as slow:
        subprocess.run([*COMMAND, "bench", "--rpc", slow, *sys.argv[2:]], check=True)
