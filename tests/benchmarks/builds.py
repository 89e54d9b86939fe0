"""One installation's speed over another's, such as the bundle's over a native build's, in turns.

python -m tests.benchmarks.builds PROGRAM OTHER_PROGRAM [GENERATE'S OPTIONS]
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from app.experiments.intervals import mean_ratio
from app.experiments.prompts import workload_prompts
from tests.benchmarks.served import PAIR, in_turns


def stats(program, prompt, options):
    with tempfile.TemporaryDirectory() as folder:
        flags = "--temperature", 0, "--max-tokens", 48, "--log", (log := Path(folder, "log"))
        command = program, "generate", *PAIR, "--prompt", prompt, *flags, *options
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        [run] = json.loads(log.read_bytes())["runs"]
    return run["stats"]["tokens_per_second"], run["answer"]


def main(program, other, *options):
    ratios, same, prompts = [], 0, list(workload_prompts("mixed"))
    for turn, one in enumerate(prompts + prompts[::-1]):
        ways = {name: partial(stats, name, one.text, options) for name in (program, other)}
        found = in_turns(ways, turn)
        ratios.append(found[program][0] / found[other][0])
        same += found[program][1] == found[other][1]
    print(f"Generation speed: {mean_ratio(ratios)}. The same text in {same} of {len(ratios)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
