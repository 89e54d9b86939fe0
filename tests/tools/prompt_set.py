"""Prints the benchmark's prompts as JSON Lines: six of prose, and six that repeat themselves.

python -m tests.tools.prompt_set FOLDER > prompts.jsonl

FOLDER holds Spec-Bench's and HumanEval's prompts, which are not ours to ship.
"""

import json
import sys
from pathlib import Path

from app.experiments.prompts import read_prompts
from app.system import paths

PROSE = ("writing", "roleplay", "humanities", "translation", "qa", "summarization")
LONGEST_CHARACTERS = 1600  # reading a prompt costs as much as writing a reply on two cores


def main(folder):
    def first(file, category, count=1):
        fitting = [p for p in read_prompts(file) if len(p.text) <= LONGEST_CHARACTERS]
        return [prompt.text for prompt in fitting if prompt.category == category][:count]

    spec_bench, human_eval = (next(folder.glob(f"{name}*.jsonl")) for name in ("spec", "human"))
    ours = paths.resource("prompts/sample.jsonl")
    chosen = {
        "prose": [text for category in PROSE for text in first(spec_bench, category)],
        "code": first(human_eval, "all", 2),
        "edit": first(ours, "code edit") + first(ours, "text edit"),
        "json": first(ours, "json", 2),
    }
    for category, texts in chosen.items():
        for text in texts:
            print(json.dumps({"category": category, "prompt": text}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
