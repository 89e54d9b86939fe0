"""Whatever ran before it or beside it, a reply has the logits of a cold run alone."""

import os
from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from app.protocol.images import IMAGE_CELL
from app.protocol.requests import images_in
from app.system import cache_folder
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.concurrent import (
    TEMPLATE,
    Job,
    cold_logits,
    finish,
    logits_of,
    record_logits,
    save_cache,
)
from tests.support.running import as_message
from tests.support.vision import picture, seeing_pair

CONTEXT, POOL_CELLS, PARALLEL, ACTIONS = 1024, 1280, 3, 150
SEEDS = range(int(os.environ.get("DRAFTSCOPE_TEST_SEEDS", "1")))
HEADS = ["qwen35", "gemma4 file", "llama eagle3", "llama dflash"]
CASES = [
    *((name, {}) for name in ARCHITECTURES),
    *((name, {"window_cache": True}) for name in ("gemma3", "gemma4")),
    ("llama", {"cache_type": "q8_0", "threads": 2}),
    *((f"{kind} head", {}) for kind in HEADS),
    *((name, {"kernels": "stock"}) for name in ("llama", "gemma3", "qwen35")),
]
# Tiles; non-causal images; and M-RoPE, with and without a recurrent state.
CASES_WITH_IMAGES = [
    *((name, {}) for name in ("llama", "gemma3", "qwen3vl", "qwen35", "qwen35 head")),
    ("gemma4", {"window_cache": True}),
    *((name, {"kernels": "stock"}) for name in ("gemma3", "qwen3vl", "qwen35")),
]
# The first two differ only in their pixels. The last has more cells than a pass, where it can.
IMAGES = [picture(0, 48, 32), picture(1, 48, 32), picture(2, 128, 96)]


class Machine:
    """Each action is something that clients, users or the system can do at any time."""

    def __init__(self, start_engine, cold_engine, seed, exact, images):
        self._images = images
        self.random, self.seen = Random(seed), Counter()
        self._start_engine, self._cold, self._exact = start_engine, cold_engine, exact
        self.engine, self.jobs, self.chats, self.texts = start_engine(), [], [], []
        opening = self._text(30 if images else 330)  # images need the room
        self.systems = [opening + self._text(200), opening + self._text(20), self._text(70)]

    def act(self):
        weights = {
            self.new_chat: 4, self.follow_up: 6, self.edit: 3, self.side_request: 2,
            self.go_on: 2, self.cancel: 2, self.work: 10, self.go_idle: 2, self.evict: 1,
            self.restart: 0.5, self.damage_a_file: 0.5,
        }  # fmt: skip
        self.random.choices(list(weights), list(weights.values()))[0]()
        self.check()

    def new_chat(self):
        self._ask([("system", self.random.choice(self.systems)), self._question()])

    def follow_up(self):
        if self.chats:
            self._ask([*self.random.choice(self.chats[-4:]), self._question()])

    def edit(self):
        if self.chats:
            chat = self.random.choice(self.chats)
            *earlier, edited = map(as_message, chat[: self.random.randrange(1, len(chat))])
            kept = edited.content[: self.random.randrange(len(edited.content) + 1)]
            if edited.images and self.random.random() < 0.5:
                edited = replace(edited, images=self._some_images(kept))
            self._ask([*earlier, replace(edited, content=kept), self._question()])

    def side_request(self):
        self._ask([self._question()], reuse_cache=self.random.random() < 0.5)

    def go_on(self):
        """With the very tokens of an earlier prompt and part of its reply."""
        if self.texts:
            tokens = self.random.choice(self.texts[-4:])
            kept = tokens[: max(1, len(tokens) - self.random.choice([0, 1, 5]))]
            self._start(raw=True, prompt_tokens=tuple(kept[: CONTEXT - 60]))

    def cancel(self):
        if self.jobs:
            self.random.choice(self.jobs).cancel()

    def work(self):
        for _ in range(self.random.choice([1, 3, 10, 60])):
            self.engine.pair.scheduler.step()

    def go_idle(self):
        finish(self.engine, *self.jobs)
        for _ in range(self.random.choice([1, 50])):
            self.engine.pair.cache.save_next()

    def evict(self):
        self.engine.pair.cache.evict_idle(self.engine.pair.target)

    def restart(self):
        """In good order, or as after a kill: with whatever has been written so far."""
        if self.random.random() < 0.5:
            finish(self.engine, *self.jobs)
            save_cache(self.engine)
        self.check()
        self.engine, self.jobs = self._start_engine(), []

    def damage_a_file(self):
        if files := sorted(path for path, _ in cache_folder.files()):
            content = bytearray((path := self.random.choice(files)).read_bytes())
            content[self.random.randrange(len(content))] ^= 1
            path.write_bytes(content)

    def check(self):
        done, self.jobs = (
            [j for j in self.jobs if j.is_done],
            [j for j in self.jobs if not j.is_done],
        )
        for job, run in zip(done, finish(self.engine, *done), strict=True):
            if not (run and run.tokens):
                continue
            assert (run.started.exact, run.finished.error) == (True, None)
            assert all("is full" in reason for reason in run.dropped)
            assert logits_of(run) == cold_logits(self._cold, **job.options)[: len(run.tokens)]
            prompt = run.started.prompt_tokens
            self.seen.update(
                reused_images=int(IMAGE_CELL in prompt[: run.prompt_read.cached_tokens]),
                replies=1,
                reused=int(run.prompt_read.cached_tokens > 100),
                shared=int(any(finished.shared_with for finished in run.rounds)),
            )
            if IMAGE_CELL not in prompt:
                self.texts.append([*prompt, *(token.id for token in run.tokens)])
            if messages := job.options.get("messages"):
                self.chats.append([*messages, ("assistant", self._text(30))])

    def _text(self, length):
        return "".join(self.random.choices("abcdefgh \n", k=length)).strip() or "a"

    def _question(self):
        question = as_message(("user", self._text(self.random.choice([2, 30, 150]))))
        if self._images and self.random.random() < 0.6:
            return replace(question, images=self._some_images(question.content))
        return question

    def _some_images(self, text):
        places = sorted(self.random.choices([0, len(text)], k=self.random.choice([1, 1, 2])))
        return tuple(replace(self.random.choice(self._images), at=at) for at in places)

    def _ask(self, messages, **options):
        messages = list(map(as_message, messages))
        length = sum(len(message.content) + 15 for message in messages)
        length += sum(self._cold.pair.vision.token_count(image) for image in images_in(messages))
        if length < CONTEXT - 80:
            self._start(messages=messages, **options)

    def _start(self, **options):
        choice = self.random.choice
        options |= {
            "max_tokens": choice([1, 8, 40]),
            "draft_tokens": choice([None, 0, 3, 9]),
            "temperature": choice([0, 1.0]),
            "seed": self.random.randrange(100),
            "cache_owner": choice([cache_folder.SERVED, cache_folder.SERVED, ""]),
            "exact": self._exact,
        }
        self.jobs.append(Job(self.engine, **options))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("kind", "placement", "has_images"),
    [*((*case, False) for case in CASES), *((*case, True) for case in CASES_WITH_IMAGES)],
    ids=str,
)
def test_every_reply_has_the_logits_of_a_cold_run(
    load, tmp_path, monkeypatch, kind, placement, has_images, seed
):
    """The pool is too small for three long replies, so they are preempted too."""
    record_logits(monkeypatch)
    monkeypatch.setattr("app.worker.loader.tokens_that_fit", lambda *_: POOL_CELLS)
    make_pair = seeing_pair if has_images else tiny.target_and_draft
    target, draft = make_pair(tmp_path, kind, template=TEMPLATE)
    placement, is_stock = placement | {"context": CONTEXT}, "kernels" in placement
    machine = Machine(
        lambda: load(target, draft, parallel=PARALLEL, **placement),
        load(target, **placement),
        f"{kind} {seed}",
        exact=is_stock or None,
        images=IMAGES if has_images else [],
    )
    for _ in range(ACTIONS):
        machine.act()
    machine.go_idle()
    machine.check()
    assert machine.seen["replies"] > 20
    assert machine.seen["reused"] > 5
    assert machine.seen["reused_images"] > 2 or not has_images
    assert machine.seen["shared"] == 0 if is_stock else machine.seen["shared"] > 5
