"""Our parsers as targets for damaged input: only an InputError may come out."""

from contextlib import suppress

from app.core import charts, explanation, wording
from app.core.errors import InputError
from app.models.model_file import open_model
from app.models.pairing import Vocabulary, judge
from app.models.profile import Profile
from app.services.bench.prompt_sets import read_prompts
from app.sessions import export_csv, export_json, export_markdown
from app.sessions.opening import open_session
from tests.support import tiny
from tests.support.running import ROOT

SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl")


def header(data, folder):
    (folder / "a.gguf").write_bytes(data)
    with (folder / "a.gguf").open("r+b") as file:
        file.truncate(10**6)  # room for the weights
    with suppress(InputError):
        model = open_model(folder / "a.gguf")
        Profile.of(model.header, model.size_bytes)
        judge(Vocabulary.of(model.header), Vocabulary.of(model.header))


def session(data, folder):
    (folder / "a.jsonl").write_bytes(data)
    with suppress(InputError):
        opened = open_session(folder / "a.jsonl")
        for export in (export_json.to_json, export_csv.to_csv, export_markdown.to_markdown):
            export(opened)
        for run in opened.runs:
            explanation.explain(run)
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
