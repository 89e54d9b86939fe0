"""What an open window costs generation and memory, on the starter pair. Needs a display.

python -m tests.benchmarks.window_cost
"""

import time

import psutil
from PySide6.QtCore import QEventLoop

from app.experiments.intervals import mean_ratio
from app.experiments.prompts import load_examples
from app.gguf.memory import cache_bytes, estimate_bytes
from app.models.inspection import inspect_local
from app.models.starter import DRAFT, TARGET
from app.runs.session import Session
from app.system.progress import Monitor
from tests.benchmarks.long_session import open_window
from tests.support.driving import set_fields

PAIRS = 12


def main():
    window, prompt = open_window(), load_examples()[0].prompt
    set_fields(window, temperature=0, max_tokens=48, draft_tokens=3)  # the same work every time
    conversation, ratios, shares = window.conversation, [], []

    def watched():
        conversation.show(Session())
        loop, began = QEventLoop(), (time.process_time(), time.perf_counter())
        window.chat.messenger.send_text(prompt)
        conversation.feed.busy_changed.connect(loop.quit)
        loop.exec()
        shares.append((time.process_time() - began[0]) / (time.perf_counter() - began[1]))
        return conversation.session.runs[0]

    def unwatched():
        return window.state.client.submit(window.preferences.setup, request).finished_run(Monitor())

    request = watched().request
    for turn in range(PAIRS):
        order = (unwatched, watched) if turn % 2 else (watched, unwatched)
        speeds = {generate: generate().stats.tokens_per_second for generate in order}
        ratios.append(speeds[watched] / speeds[unwatched])
    print(f"Speed with the window: {mean_ratio(ratios)}; it kept a core {max(shares[1:]):.1%} busy")
    profiles = [inspect_local(model.path).profile for model in (TARGET, DRAFT)]
    own, engine = (psutil.Process(pid).memory_info().rss for pid in (None, window.state.client.pid))
    needed = sum(
        profile.size_bytes + cache_bytes(profile, 4096, is_target=profile is profiles[0])
        for profile in profiles
    )
    print(f"Beyond the models and caches: {(own + engine - needed) / 1e6:.0f} MB")
    print(f"Estimate over the engine's memory: {estimate_bytes(*profiles, None) / engine:.2f}")
    window.close()


if __name__ == "__main__":
    main()
