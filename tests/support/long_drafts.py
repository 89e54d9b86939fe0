"""Prints a remote target's tokens without and with long drafts, and where it saved its states.

python -m tests.support.long_drafts TARGET DRAFT RPC_SERVER GPU_LAYERS
"""

import json
import sys
from collections import Counter

from app.llama.context import ON_DEVICE, PARTIAL
from app.protocol.requests import Setup
from app.protocol.settings import Placement
from tests.support.running import generate, ids, loaded_runner


def main(target, draft, server, layers):
    placement = Placement(rpc=(server,), gpu_layers=int(layers), threads=1)
    engine = loaded_runner(Setup(target=target, draft=draft, placement=placement))
    options = {"max_tokens": 80, "exact": False, "reuse_cache": False}
    plain = generate(engine, speculation="off", **options)
    context, saved = engine.pair.target.ctx, Counter()
    save = context.save

    def counting(seq_id, flags=0):
        saved["on the device" if flags & ON_DEVICE else "in RAM"] += bool(flags & PARTIAL)
        return save(seq_id, flags)

    context.save = counting
    drafted = generate(engine, speculation="model", draft_tokens=9, **options)
    print(json.dumps([ids(plain), ids(drafted), {"in RAM": 0, **saved}]))


if __name__ == "__main__":
    main(*sys.argv[1:])
