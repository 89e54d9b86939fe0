"""Runs a coding agent against the server, and reports how much of each prompt was read.

    unshare --net python -m tests.tools.agents codex|opencode PROGRAM TARGET [SERVE'S OPTIONS]

The agent gets the Server page's settings, an empty environment, a fresh home and a made-up key.
It does a task, then another in a second session, and a third after the server has restarted.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from app.runs.opening import open_session
from app.runs.served import served_sizes
from app.server.clients import CLIENTS, Endpoint
from tests.support.serving import RunningServer, serving

KEY, PORT = "made-up", 8080
AGENTS = {
    "codex": ("Codex", ".codex/config.toml", "exec"),
    "opencode": ("OpenCode", "project/opencode.json", "run"),
}
FILES = {"first.txt": "apricot", "second.txt": "bramble", "third.txt": "cinnamon"}
TASK = "Run the shell command `cat {}` with your tool, then tell me the word that it printed."
SIOCSIFFLAGS, UP_AND_RUNNING = 0x8914, 0x41


def bring_up_loopback() -> None:
    assert socket.if_nameindex() == [(1, "lo")], "Run this under `unshare --net`."
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", UP_AND_RUNNING))


def session(agent: str, program: str, server: RunningServer, home: Path, file: str) -> None:
    name, settings_file, subcommand = AGENTS[agent]
    [model] = server.sdk.models.list()
    (settings := home / settings_file).parent.mkdir(exist_ok=True)
    endpoint = Endpoint(server.address, model.id, KEY, model.meta["n_ctx"])
    settings.write_text(CLIENTS[name].text(endpoint))
    earlier, began = set(served_sizes()), time.monotonic()
    result = subprocess.run(
        [program, subcommand, TASK.format(file)],
        cwd=home / "project",
        env={"HOME": str(home), "PATH": os.defpath},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    print(f"{file}: exit {result.returncode} after {time.monotonic() - began:.0f} s")
    print(f"  has the word: {FILES[file] in result.stdout.lower()}; said {result.stdout[-200:]!r}")
    if result.returncode:
        print(f"  {result.stderr[-600:]}")
    for path in sorted(set(served_sizes()) - earlier):
        [run] = open_session(path).runs
        size, cached = (
            len(run.started.prompt_tokens),
            run.prompt_read and run.prompt_read.cached_tokens,
        )
        print(
            f"  read {size - (cached or 0):,} of {size:,}; wrote {len(run.tokens)}, "
            f"{run.finish_reason}; calls: {run.tool_calls_text[:150]!r}",
            flush=True,
        )


def main(agent: str, program: str, target: str, *options: str) -> None:
    bring_up_loopback()
    # Codex refuses to set itself up under the system's temporary folder.
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        home = Path(folder)
        os.environ["DRAFTSCOPE_HOME"] = str(home / "draftscope")
        subprocess.run(["git", "init", "--quiet", home / "project"], check=True)
        for file, word in FILES.items():
            (home / "project" / file).write_text(f"{word}\n")
        *first_start, after_restart = FILES
        for files in (first_start, [after_restart]):
            with serving("--target", target, "--port", PORT, *options, key=KEY) as server:
                for file in files:
                    session(agent, program, server, home, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
