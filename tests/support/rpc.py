"""Real RPC servers on loopback, and a slow link to one."""

import queue
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import psutil

from .running import COMMAND, has_ended, wait_until


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return f"127.0.0.1:{placeholder.getsockname()[1]}"


@contextmanager
def rpc_server(threads=1):
    """Yields its address, and its engine's process."""
    address = free_address()
    command = [*COMMAND, "rpc-server", address, "--threads", str(threads)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            [engine] = wait_until(psutil.Process(process.pid).children)
            wait_until(engine.net_connections)
            yield address, engine
        finally:
            process.kill()
    wait_until(lambda: has_ended(engine.pid))


@contextmanager
def delayed(address, round_trip_ms):
    """Yields an address that leads to `address`, with half of the delay in each direction."""
    host, port = address.split(":")

    def carry(source, sink):
        chunks = queue.SimpleQueue()

        def deliver():
            with suppress(OSError):
                for due, data in iter(chunks.get, None):
                    time.sleep(max(0, due - time.monotonic()))
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        threading.Thread(target=deliver, daemon=True).start()
        with suppress(OSError):
            while data := source.recv(2**20):
                chunks.put((time.monotonic() + round_trip_ms / 2000, data))
        chunks.put(None)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection((host, int(port)))
                for end, other in (ends, ends[::-1]):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=carry, args=(end, other), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
