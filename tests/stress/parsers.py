"""Our parsers as targets for damaged input: only an InputError may come out."""

from contextlib import suppress

from app.experiments.prompts import read_prompts
from app.gguf.model_file import open_model
from app.gguf.pairing import Vocabulary, judge
from app.protocol.errors import InputError
from app.runs import charts, wording
from app.runs.export.as_json import to_json
from app.runs.export.formats import to_csv, to_markdown
from app.runs.opening import open_session
from app.runs.verdict import explain
from tests.support import tiny
from tests.support.running import ROOT

SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl")


def header(data, folder):
    (folder / "a.gguf").write_bytes(data)
    with (folder / "a.gguf").open("r+b") as file:
        file.truncate(10**6)  # room for the weights
    with suppress(InputError):
        model = open_model(folder / "a.gguf")
        assert model.profile.size_bytes
        judge(Vocabulary.of(model.header), Vocabulary.of(model.header))


def session(data, folder):
    (folder / "a.jsonl").write_bytes(data)
    with suppress(InputError):
        opened = open_session(folder / "a.jsonl")
        for export in (to_json, to_csv, to_markdown):
            export(opened)
        for run in opened.runs:
            explain(run)
            for chart in charts.CHARTS:
                chart(run)
            for index in range(len(run.tokens)):
                wording.token_lines(run, index)


def prompts(data, folder):
    path = folder / f"a{SUFFIXES[len(data) % len(SUFFIXES)]}"
    path.write_bytes(data)
    with suppress(InputError):
        assert all(prompt.text.encode() for prompt in read_prompts(path))


def seeds(name, folder):
    if name == "header":
        return [tiny.random_model(folder / "seed.gguf").read_bytes()[:6000]]
    if name == "session":
        return [
            (ROOT / "tests/fixtures/v1" / file).read_bytes()
            for file in ("session.jsonl", "export.json")
        ]
    texts = [
        'id;prompt\n1;"a\nb"\n',
        '["a", {"turns": ["b"]}]',
        '{"messages": [{"role": "user", "content": "a"}]}\n',
    ]
    return [(text + " " * n).encode() for text in texts for n in range(len(SUFFIXES))]


TARGETS = {"header": header, "session": session, "prompts": prompts}
