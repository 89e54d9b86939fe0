"""One installation's speed over another's, such as the bundle's over a native build's, in turns.

python -m tests.benchmarks.builds PROGRAM OTHER_PROGRAM [GENERATE'S OPTIONS]
"""

import sys
from functools import partial

from app.experiments.intervals import mean_ratio
from app.experiments.prompts import workload_prompts
from tests.benchmarks.served import generated, in_turns


def main(program, other, *options):
    ratios, same, prompts = [], 0, list(workload_prompts("mixed"))
    for turn, prompt in enumerate(prompts + prompts[::-1]):
        ways = {
            name: partial(generated, [name], prompt.text, 48, *options) for name in (program, other)
        }
        found = in_turns(ways, turn)
        ratios.append(found[program].speed / found[other].speed)
        same += found[program].text == found[other].text
    print(f"Generation speed: {mean_ratio(ratios)}. The same text in {same} of {len(ratios)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
