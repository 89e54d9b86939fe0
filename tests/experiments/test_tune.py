import os
import shlex
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from app.client.service import EngineClient
from app.experiments.bench.peer import Peer
from app.experiments.configuration import BASELINE, Configuration
from app.experiments.prompts import workload_prompts
from app.experiments.tune.other_tools import FixedSetting, commands, quoted
from app.experiments.tune.playout import best_fixed, play_out
from app.experiments.tune.ranking import Entrant, ranked, verdict
from app.experiments.tune.search import Search
from app.experiments.tune.state import Tuning
from app.protocol.pipe import DrafterHits, TeacherForce
from app.protocol.requests import Setup
from app.protocol.settings import Options, Placement
from app.runs.opening import open_session
from app.runs.replay import recording_path
from app.system.progress import Monitor
from app.worker.measuring import drafter_hits
from tests.support import tiny
from tests.support.running import generate

FLAT = dict.fromkeys(range(1, 14), 10.0)


def test_stopping_early_gives_the_best_so_far(pair):
    cancel, seen = threading.Event(), []
    setup, options = Setup(target=str(pair[0])), Options(max_tokens=24)
    tuning = Tuning(setup, options, workload_prompts("chat"), 600, [str(pair[1])])
    with closing(EngineClient()) as client:
        for findings in Search(tuning, client, Monitor(cancel=cancel)).run():
            seen.append(findings)
            if findings.ranking[0].trials:
                cancel.set()
    assert {row.trials for row in seen[-1].ranking} == {1}
    assert "Too few trials" in seen[-1].verdict
    assert seen[-1].winner == seen[-1].ranking[0].configuration


def test_a_playout_counts_the_passes_of_a_real_fixed_length_run(load, pair):
    engine = load(*pair)
    run = generate(engine, max_tokens=80, speculation="model", draft_tokens=3)
    tokens = [token.id for token in run.tokens]
    job = TeacherForce(run.started.prompt_tokens, tokens, run.request.options.sampling)
    hits = drafter_hits(engine.pair, job).hits["model"]
    assert play_out(hits, 3, 0, FLAT) == pytest.approx(79 / (len(run.rounds) - 1))


def test_the_best_length_follows_the_costs():
    forced = [DrafterHits({"model": [True, True, True, False] * 30}, {"model": 1.0})]
    assert best_fixed(forced, "model", FLAT, rereads=False)[1] == 3
    linear = {size: 10.0 * size for size in FLAT}
    assert best_fixed(forced, "model", linear, rereads=False)[0] < 1


@pytest.mark.parametrize(
    ("first", "second", "sentence", "winner"),
    [
        ([15, 15.2, 14.9], [11, 11, 11.1], "Fastest: a, at 1.50×", "a.gguf"),
        ([15, 15.2, 14.9], [15.1, 15, 14.8], "Too close to call between a and b", "a.gguf"),
        ([14, 8, 12], [9, 9, 9], "No clear difference from the target alone: a leads", "a.gguf"),
        ([9, 9.5, 9], [10.1, 10, 10.2], "No draft helps here", None),
    ],
)
def test_the_verdict_does_not_mistake_noise_for_gain(first, second, sentence, winner):
    baseline = Entrant(BASELINE, 1, [10, 10, 10])
    candidates = [
        Entrant(Configuration(draft=name), 2, speeds)
        for name, speeds in (("b.gguf", second), ("a.gguf", first))
    ]
    said, chosen = verdict(ranked(candidates, baseline), baseline)
    assert said.startswith(sentence)
    assert chosen.draft == winner


def lines_for(target, setting, lookup=False):
    info = open_session(recording_path("code")).runs[0].started.engine.target
    return commands(Setup(target=str(target)), info, [setting], lookup=lookup)


@pytest.mark.parametrize(("asked", "given"), [(None, 4096), (131_072, 131_072)])
def test_other_tools_get_a_long_context_only_if_it_was_asked_for(asked, given):
    info = open_session(recording_path("code")).runs[0].started.engine.target
    setup = Setup(target="t.gguf", placement=Placement(context=asked))
    lines = commands(setup, replace(info, context=131_072), [], lookup=False)
    assert f" -c {given} " in lines.llama_server


def test_commands_are_quoted():
    nasty = "/m/it's $(a) `b`; c.gguf"
    lines = lines_for(nasty, FixedSetting(1.5, 3, nasty))
    assert shlex.split(lines.llama_server).count(nasty) == 2
    assert "--spec-type draft-simple" in lines.llama_server
    assert shlex.split(lines.koboldcpp)[-6:-2] == ["--draftmodel", nasty, "--draftamount", "3"]
    assert Path(nasty).name in lines.lm_studio
    assert quoted(["a", "-m", "C:\\it's $b"], for_powershell=True) == "a -m 'C:\\it''s $b'"
    assert "draft" not in lines_for("t.gguf", FixedSetting()).llama_server


@pytest.mark.skipif("LLAMA_SERVER" not in os.environ, reason="LLAMA_SERVER names no peer")
@pytest.mark.parametrize("kind", ["model", "model and lookup", "head", "head file", "assistant"])
def test_the_llama_server_line_starts_and_drafts(tmp_path, kind):
    heads = {"head file": "qwen35 file", "assistant": "gemma4 file"}
    target, head = tiny.model_with_head(tmp_path, heads.get(kind, "qwen35"), quant="Q8_0")
    draft = target if "model" in kind else head
    setting = FixedSetting(2, 3, draft and str(draft), "model" if "model" in kind else "head")
    line = lines_for(target, setting, "lookup" in kind)
    with closing(Peer(os.environ["LLAMA_SERVER"], shlex.split(line.llama_server)[1:])) as peer:
        peer.wait_until_ready(Monitor())
        assert peer.measure([72, 105], Options(max_tokens=20), Monitor()).drafted > 0


@pytest.mark.parametrize("moment", ["Trying", "Racing"])
def test_a_draft_that_the_engine_refuses_costs_only_its_own_place(pair, tmp_path, moment):
    bad, cancel = Path(shutil.copy(pair[1], tmp_path / "bad.gguf")), threading.Event()

    def damage(progress):
        if progress.stage.startswith(moment):
            (tmp_path / "new").write_bytes(pair[1].read_bytes().replace(b"llama", b"alpac"))
            (tmp_path / "new").replace(bad)

    setup, drafts = Setup(target=str(pair[0])), [str(bad), str(pair[1])]
    tuning = Tuning(setup, Options(max_tokens=24), workload_prompts("chat"), 600, drafts)
    with closing(EngineClient()) as client:
        for findings in Search(tuning, client, Monitor(damage, cancel)).run():
            if findings.ranking[0].trials == 2:
                cancel.set()
    names = {row.name.partition(",")[0] for row in findings.ranking if row.trials == 2}
    assert names == {"draft", "lookup alone", "target alone"}
    assert any(note.startswith("bad.gguf was left out") for note in findings.notes)
    assert "bad.gguf" not in findings.commands.llama_server
