"""The parser, on each family's replies, cut into tokens in every way."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.chat.families import CALL_SYNTAXES, COMMON_MARKERS, apriel, command, muse
from app.chat.parts import ReplyParser
from app.protocol.requests import Tools
from tests.support.made_up import made_up_run

ANALYSIS, NEXT = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant"
HERMES_CALL = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
REPLIES = [  # family, the prompt's end, reply, reasoning, answer
    (None, "", "  Just <b>text</b> ", "", "  Just <b>text</b> "),
    (None, "", "\n<think>\nSo.\n</think>\n\nYes\n", "So.", "Yes\n"),
    (None, "<think>\n", "So.</think>Yes", "So.", "Yes"),
    (None, "<think>", "<think>So.</think>Yes", "So.", "Yes"),
    (None, "<think>\n\n</think>\n\n", "Yes", "", "Yes"),
    (None, "", "<think>\n\n</think>\n\nYes", "", "Yes"),
    (None, "", "<think>Cut off </thi", "Cut off </thi", ""),
    (None, "", "<thin", "", "<thin"),
    (None, "", "Write <think> and </think>.", "", "Write <think> and </think>."),
    (None, "", "<think>[/THINK]</think>A </think> B", "[/THINK]", "A </think> B"),
    (None, "", "[THINK]So.[/THINK]Yes", "So.", "Yes"),
    (None, "", "<|channel>thought\nSo.\n<channel|>Yes", "So.", "Yes"),
    (None, "", f"{ANALYSIS}So.{NEXT}<|channel|>final<|message|>Yes", "So.", "Yes"),
    (None, "", "<|channel|>final <|constrain|>json<|message|>{}", "", "{}"),
    (
        None,
        "",
        f"{ANALYSIS}A{NEXT}<|channel|>commentary<|message|>B{NEXT}{ANALYSIS}C{NEXT}"
        "<|channel|>final<|message|>D",
        "A\n\nC",
        "B\n\nD",
    ),
    (None, "", "Here are my reasoning steps: a", "", "Here are my reasoning steps: a"),
    (apriel.FAMILY, "reasoning steps:", "Yes", "", "Yes"),
    (
        apriel.FAMILY,
        "Here are my reasoning steps:\n",
        "A[BEGIN FINAL RESPONSE]B[END FINAL RESPONSE]",
        "A",
        "B",
    ),
    (
        muse.FAMILY,
        "",
        " to=self<|message|>A<|eom|><|start|>assistant to=user<|message|>B",
        "A",
        "B",
    ),
    (command.FAMILY, "", "<|START_RESPONSE|>B", "", "B"),
]


def parsed(family, prompt, pieces):
    parser, shown = ReplyParser(family and family.markers, prompt), []
    for piece in pieces:
        parser.feed(piece)
        shown.append([parser.text_of(part, "".join(pieces)) for part in ("reasoning", "answer")])
    whole = [parser.finished().text_of(part, "".join(pieces)) for part in ("reasoning", "answer")]
    assert all(all(map(str.startswith, whole, early)) for early in shown), "it took text back"
    return whole


@pytest.mark.parametrize(("family", "prompt", "reply", "reasoning", "answer"), REPLIES)
def test_a_reply_splits_the_same_however_it_is_chunked(family, prompt, reply, reasoning, answer):
    cuts = [list(reply), *([reply[:at], reply[at:]] for at in range(len(reply)))]
    assert {tuple(parsed(family, prompt, pieces)) for pieces in cuts} == {(reasoning, answer)}


MARKERS = [text for markers in COMMON_MARKERS for text in markers.texts]


@given(st.lists(st.sampled_from([*MARKERS, "<", "|>", " ", "\n", "a", "final"]), max_size=12))
def test_any_mix_of_markers_streams_as_it_parses_whole(pieces):
    text = "".join(pieces)
    assert parsed(None, "", list(text)) == parsed(None, "", pieces) == parsed(None, "", [text])


@pytest.mark.parametrize(
    ("syntax", "before", "calls", "reasoning", "answer"),
    [
        ("Hermes", "<think><tool_call></think>On it.\n", HERMES_CALL, "<tool_call>", "On it."),
        (
            "Hermes",
            f"<think>{HERMES_CALL}</think>",
            f"{HERMES_CALL}\n{HERMES_CALL}",
            HERMES_CALL,
            "",
        ),
        ("Hermes", "On it.\n", "<tool_call>\n{", "", "On it."),  # cut off at the token limit
        ("Hermes", "", HERMES_CALL[:-16], "", ""),
        (
            "Mistral Nemo",
            "",
            '[TOOL_CALLS][{"name": "f", "arguments": {}, "id": "a1b2c3d4e"}]',
            "",
            "",
        ),
        ("Qwen3-Coder", "Hi\n\n", "<function=f>\n</function>\n</tool_call>", "", "Hi"),
        ("gpt-oss", f"{ANALYSIS}So.{NEXT}<|channel|>commentary ", "to=functions.f", "So.", ""),
        ("Llama 3", "\n", '{"name": "f"', "", ""),
        ("Llama 3", 'Write {"name": "f"}', "", "", 'Write {"name": "f"}'),
    ],
)
def test_tool_calls_are_a_part_of_their_own(syntax, before, calls, reasoning, answer):
    reply = before + calls
    for chunks in ([reply], list(reply)):
        parser = ReplyParser(None, "", CALL_SYNTAXES[syntax], Tools(({"name": "f"},)))
        for chunk in chunks:
            parser.feed(chunk)
        texts = [
            parser.finished().text_of(part, reply) for part in ("reasoning", "answer", "tool_calls")
        ]
        assert texts == [reasoning, answer, calls]


def test_plain_text_is_never_held_back():
    parser = ReplyParser(None, "")
    parser.feed("Use <")
    assert parser.text_of("answer", "Use <") == "Use <"


def test_each_part_has_its_own_figures():
    """Eight rounds of reasoning keep all three guesses, and those of the answer none."""
    run = made_up_run("<think>" + " w" * 26 + "</think>" + " a" * 10, kept=[3] * 8 + [0] * 99)
    reasoning, answer = run.part_stats().values()
    assert (reasoning.tokens, reasoning.acceptance, answer.tokens, answer.accepted) == (
        33,
        1,
        10,
        0,
    )
    assert reasoning.tokens_per_second == pytest.approx(4000 / 191)
    assert answer.tokens_per_second == pytest.approx(1000 / 191)
    assert made_up_run("No reasoning").part_stats() == {}
