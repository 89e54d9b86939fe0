import os
import subprocess
import threading
from contextlib import closing

import psutil
import pytest
from msgspec.structs import replace

from app.chat.template import ChatTemplate
from app.client.service import EngineClient
from app.protocol.errors import InputError
from app.protocol.requests import Message, Setup
from app.protocol.settings import Placement
from app.runs.journal import Journal
from app.runs.opening import open_session
from app.runs.session import Session
from app.system.progress import Monitor
from tests.stress.kills import kill_at_random
from tests.support.made_up import made_up_events
from tests.support.running import COMMAND, draftscope, request


def test_nothing_is_lost_to_a_kill(tmp_path, hub):
    assert kill_at_random(8, tmp_path, hub).total() == 8


def test_200_generations_and_20_swaps_leave_everything_flat(pair):
    def gauges():
        both = psutil.Process(), psutil.Process(client.pid)
        counts = (
            threading.active_count(),
            both[1].num_threads(),
            [process.num_fds() for process in both],
        )
        return counts, [process.memory_info().rss / 1e6 for process in both]

    readings = []
    with closing(EngineClient()) as client:
        for turn in range(220):
            swap = turn // 10  # the first ten change the target, and the rest only the draft
            target, draft = pair[swap % 2 if swap < 10 else 1], pair[swap % 2]
            setup = Setup(target=str(target), draft=str(draft), placement=Placement(threads=1))
            job = request(f"Prompt {turn}", max_tokens=30, draft_tokens=2)
            client.submit(setup, job).finished_run(Monitor())
            if turn in (19, 119, 219):
                readings.append(gauges())
    (first, start), (second, middle), (last, end) = readings
    assert first == second == last
    assert end[0] - start[0] < 5
    assert end[1] - middle[1] < 5


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ 'x' * 10**10 }}", "too much"),
        ("{{ 9 ** (9 ** 9) }}", "too much"),
        ("{{ 'x' | center(10**10) }}", "too much"),
        (
            "{% set n = namespace(s='x') %}"
            "{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "too much",
        ),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "too long",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ ''.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{% include 'secret' %}", "no loader"),
        ("x" * 100_001, "over the limit"),
    ],
    ids=range(9),
)
def test_a_hostile_template_is_stopped(source, cause):
    with pytest.raises(InputError, match=cause):
        ChatTemplate(source, "", "").render([Message("user", "Hi")])


@pytest.mark.parametrize(
    "command", ["generate --prompt-file", "bench --dry-run --prompts", "export --output o"]
)
def test_a_file_past_its_limit_is_refused_unread(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 2 * 10**9)
    assert "larger than the limit" in draftscope(*command.split(), "huge", status=2).stderr


def test_an_unwritable_home_and_a_full_disk_cost_no_reply(pair, home):
    home.touch()
    job = ("generate", "--target", pair[0], "--prompt", "Hi", "--max-tokens", 5)
    result = draftscope(*job)
    assert result.stdout
    assert "The session was not saved" in result.stderr
    if os.path.exists("/dev/full"):
        assert "disk is full" in draftscope(*job, "--log", "/dev/full", status=1).stderr


def test_two_instances_at_once_keep_their_own_sessions(pair, home):
    job = [
        *COMMAND,
        "generate",
        "--target",
        pair[0],
        "--max-tokens",
        "200",
        "--threads",
        "1",
        "--prompt",
    ]
    both = [subprocess.Popen([*job, prompt], stdout=subprocess.PIPE) for prompt in "ab"]
    written = {process.communicate()[0] for process in both}
    assert {open_session(path).runs[0].text.encode() for path in home.glob("sessions/*")} == written


def test_two_windows_that_continue_one_chat_part_ways(home):
    def reply(session, journal, text):
        for event in made_up_events(text):
            if hasattr(event, "request") and session.runs:
                event = replace(event, request=replace(event.request, follows=0))
            journal.append(event)
            session.apply(event)

    journal = Journal(session := Session())
    reply(session, journal, "first")
    copies = [open_session(journal.path) for _ in range(2)]
    for copy, text in zip(copies, ("left", "right"), strict=True):
        reply(copy, Journal(copy), text)
    stored = [[run.text for run in open_session(path).turns] for path in home.glob("sessions/*")]
    assert sorted(stored) == [["first", "left"], ["first", "right"]]
