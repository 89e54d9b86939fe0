"""Ways to run Draftscope from a test."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from random import Random
from unittest import SkipTest

import numpy as np
import psutil

from app.protocol.events import Progress, RoundFinished
from app.protocol.requests import Message, Request
from app.protocol.settings import Options, Sampling
from app.runs.session import Session

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, str(ROOT / "main.py")]
LONG_PROMPT = "".join(np.random.default_rng(0).choice(list("abcdefgh \n"), 700))


def text_of_length(length, seed):
    """For the tiny models, each character is a token."""
    return "".join(Random(str(seed)).choices("abcdefgh", k=length))


def as_message(turn):
    return turn if isinstance(turn, Message) else Message(*turn)


def request(prompt="Hi", *, messages=None, **options):
    """Greedy unless told otherwise; sampling settings, options and flags mix freely."""
    sampling = {name: options.pop(name) for name in Sampling.__struct_fields__ if name in options}
    flags = {name: options.pop(name) for name in Request.__struct_fields__ if name in options}
    return Request(
        messages=tuple(map(as_message, messages or [("user", prompt)])),
        options=Options(sampling=Sampling(**{"temperature": 0, **sampling}), **options),
        **flags,
    )


def loaded_runner(setup, runtime=None, stop=None, parallel=1):
    from app.llama.runtime import Runtime, StopFlag  # smoke.py runs where llama.cpp is not
    from app.worker.runner import Runner
    from app.worker.scheduler import Scheduler

    scheduler = Scheduler(stop or StopFlag())
    runner = Runner(runtime or Runtime(), scheduler, setup, parallel, lambda _: None)
    runner.adapt(setup, lambda _: None)
    return runner


def target_sequence(engine):
    """An empty sequence of the target's, outside the prompt cache, for a test to drive."""
    from app.llama.sequence import ModelSequence

    return ModelSequence(engine.pair.target)


def record_passes(model):
    """A list that gets the size of each span in each of the model's passes."""
    passes, process = [], model.ctx.process

    def recording(spans):
        passes.append([len(span.tokens) for span in spans])
        process(spans)

    model.ctx.process = recording
    return passes


def generate(engine, *arguments, watch=lambda _: None, constraint=None, **options):
    session = Session()

    def emit(event):
        watch(event)
        if not isinstance(event, Progress):
            session.apply(event)

    engine.generate(request(*arguments, **options), emit, constraint)
    return session.runs[0]


def stop_at_the_first_draft(engine, stop, *arguments, **options):
    def watch(event):
        if isinstance(event, RoundFinished) and event.round.drafted:
            stop.set()

    assert generate(engine, *arguments, watch=watch, **options).finished.reason == "cancelled"
    stop.clear()


def ids(run):
    return [token.id for token in run.tokens]


def origins(run):
    """One letter a token: accepted, corrected, bonus, plain."""
    return "".join(token.origin[0] for token in run.tokens)


def _needs_posix():
    if os.name == "nt":
        raise SkipTest("it needs POSIX")


def draftscope(*arguments, status=0, shell="", stdin=None, program=COMMAND, **environment):
    """`shell` is a line of sh to run it in, where {} stands for the command."""
    command = [*program, *map(str, arguments)]
    if shell:
        _needs_posix()
        command = ["sh", "-c", shell.replace("{}", 'exec "$@"'), "sh", *command]
        environment["PYTHONDONTWRITEBYTECODE"] = "1"  # under `ulimit -f` it would be cut short
    result = subprocess.run(command, input=stdin, capture_output=True, env=os.environ | environment)
    result.stderr = result.stderr.decode()
    for sign in ("Traceback", "Exception ignored", "Something went wrong"):
        assert sign not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


@contextmanager
def files_limited_to(size_bytes):
    """Stands in for a full disk: the system refuses a write part of the way through."""
    _needs_posix()
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def draftscope_json(*arguments, **environment):
    return json.loads(draftscope(*arguments, "--json", **environment).stdout)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
