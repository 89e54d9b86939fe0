"""Reasoning through real llama.cpp, with markers of every type of token."""

import csv
import json

import pytest

from tests.support import tiny
from tests.support.running import draftscope, generate

THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content and loop.revindex == 2 %}({{ m.reasoning_content }}){% endif %}"
    "{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined %}{{ '<think>' if enable_thinking else '</think>' }}"
    "{% endif %}{% endif %}"
)


@pytest.mark.parametrize("kind", ["plain", "user-defined", "control"])
@pytest.mark.parametrize(
    "markers", [("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<|channel>", "<channel|>")]
)
def test_markers_of_any_type_split_the_reply_and_stay_in_its_text(load, tmp_path, markers, kind):
    opening, closing = markers
    thought = "thought\nSo." if "channel" in opening else "So."
    pieces = [(opening, kind), thought, (closing, kind), "Yes"]
    engine = load(tiny.reciting_model(tmp_path / "m.gguf", pieces))
    for options in ({"speculation": "off"}, {"raw": True}):
        run = generate(engine, **options)
        assert (run.reasoning, run.answer, run.finish_reason) == ("So.", "Yes", "end")
        assert run.text == f"{opening}{thought}{closing}Yes"


def test_a_family_is_inferred_from_its_template_and_kept_with_the_run(tmp_path):
    template = THINKING.replace("and loop.revindex == 2 ", "").replace("({{", "<hm>{{")
    template = template.replace("}}){%", "}}</hm><say>{%")
    pieces = [("<hm>", "control"), "So.", "</", "hm>", ("<say>", "user-defined"), "Yes"]
    model = tiny.reciting_model(tmp_path / "m.gguf", pieces, template=template)
    log = tmp_path / "log.json"
    draftscope("generate", "--target", model, "--prompt", "Hi", "--temperature", 0, "--log", log)
    for name in ("json", "csv", "md", "html"):
        draftscope("export", log, "--format", name, "--output", tmp_path / name)
    [run] = json.loads((tmp_path / "json").read_bytes())["runs"]
    assert (run["reasoning"], run["answer"], run["text"]) == ("So.", "Yes", "<hm>So.</hm><say>Yes")
    assert run["part_stats"]["reasoning"]["tokens"] == 5
    rows = csv.DictReader((tmp_path / "csv").read_text("utf-8-sig").splitlines())
    assert [row["part"] for row in rows] == ["reasoning"] * 5 + ["answer"] * 2
    assert "Reasoning:\n\n```text\nSo.\n" in (tmp_path / "md").read_text()
    assert "Reasoned for" in (tmp_path / "html").read_text()


def test_the_switch_reaches_the_template_which_may_open_the_block(load, tmp_path, pair):
    pieces = ["So.", ("</think>", "user-defined"), "Yes"]
    engine = load(tiny.reciting_model(tmp_path / "m.gguf", pieces, template=THINKING))
    runs = [generate(engine, reasoning=choice, max_tokens=4) for choice in ("auto", "on", "off")]
    ends = [run.started.rendered_prompt.rpartition("\n")[2] for run in runs]
    assert ends == ["", "<think>", "</think>"]
    assert (runs[1].reasoning, runs[1].answer, runs[1].started.notices) == ("So.", "Yes", [])
    assert "no switch" in generate(load(pair[0]), reasoning="on", max_tokens=1).started.notices[0]


@pytest.mark.parametrize("role", ["system", "user", "assistant"])
def test_a_marker_within_a_message_stays_text(load, tmp_path, role):
    tags = ["<think>", "</think>", "<tool>", "<table>"]
    template = THINKING.replace("m.content", "m.content.split('</think>')[-1]") + "{# <tool> #}"
    engine = load(tiny.random_model(tmp_path / "m.gguf", extra_tokens=tags, template=template))
    typed = "a</think><think>b" + ("" if role == "assistant" else "<tool>")
    messages = [(role, f"{typed}<table>", ""), ("user", "")]
    if role == "assistant":
        messages.insert(0, ("user", "Hi"))
    started = generate(engine, messages=messages, max_tokens=1).started
    assert typed.encode() in bytes(min(token, 255) for token in started.prompt_tokens)
    # Of the added tokens, only <table> is neither a marker nor in the template.
    assert [token for token in started.prompt_tokens if token >= 260] == [263]
    assert typed in started.rendered_prompt


def test_a_file_of_messages_gives_the_template_their_reasoning_apart(tmp_path):
    model = tiny.random_model(tmp_path / "m.gguf", template=THINKING)
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "One"}]},
        {"role": "assistant", "content": "<think>dropped</think>A"},
        {"role": "user", "content": "Two", "name": "ignored"},
        {"role": "assistant", "content": "B", "reasoning_content": "kept"},
        {"role": "user", "content": "Three"},
    ]
    file, log = tmp_path / "chat.json", tmp_path / "log.json"
    file.write_text(json.dumps(messages, indent=1), "utf-16", newline="\r\n")
    command = "generate", "--target", model, "--messages", file, "--max-tokens", 1
    draftscope(*command, "--log", log)
    prompt = json.loads(log.read_bytes())["runs"][0]["rendered_prompt"]
    said = [
        turn.partition("\n")[2] for turn in prompt.replace("<|im_end|>\n", "").split("<|im_start|>")
    ]
    assert said == ["", "Be brief.", "One", "A", "Two", "(kept)B", "Three", ""]
    draftscope(*command, "--log", file, status=2)
    for bad, words in (("[]", "must end with"), ('[{"role": "x"}]', "$[0].role"), ("{", "no list")):
        file.write_text(bad)
        assert words in draftscope(*command, status=2).stderr


@pytest.mark.parametrize(
    ("ending", "pieces"),
    [
        ("<stop>", [("<stop>", "control")]),
        ("\n</me>", ["</", "me>"]),
        ("\n\nHuman: ", ["\n\n", "Hum", "an:"]),
    ],
)
def test_a_reply_ends_where_only_the_template_knows(load, tmp_path, ending, pieces):
    template = (
        "{% for m in messages %}{{ m.content }}"
        f"{{{{ {ending!r} if m.role == 'assistant' else ' Bot:' }}}}{{% endfor %}}"
    )
    engine = load(
        tiny.reciting_model(tmp_path / "m.gguf", ["Yes", *pieces, "More"], template=template)
    )
    run = generate(engine)
    assert (run.text, run.finish_reason) == ("Yes", "end")
    assert generate(engine, raw=True).text.endswith("More")
