import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.decoding.stop_strings import TextAssembler
from app.protocol.events import Token
from app.protocol.requests import Tools
from tests.support import tiny
from tests.support.running import generate

TEXT = st.text("abé🦊\n", max_size=30)


def assemble(pieces, stops=()):
    """The texts as they were when released, and the stop string that ended it."""
    assembler, texts, stopped = TextAssembler(stops), [], ""
    for piece in pieces:
        stopped = assembler.add(Token(id=0, text="", origin="plain", round=0), piece)
        texts += [token.text for token in assembler.release()]
        if stopped:
            break
    return texts + [token.text for token in assembler.finish()], stopped


@given(TEXT, st.text("abé🦊\n", min_size=1, max_size=3), st.integers(1, 5))
def test_the_text_ends_just_before_the_stop_string(text, stop, size):
    data = text.encode()
    texts, stopped = assemble([data[at : at + size] for at in range(0, len(data), size)], [stop])
    assert ("".join(texts), stopped) == (text.partition(stop)[0], stop * (stop in text))


def test_a_character_belongs_to_the_token_that_completes_it():
    assert assemble([b"a\xf0\x9f", b"\xa6", b"\x8ab"])[0] == ["a", "", "🦊b"]


def test_a_character_that_never_completes_is_marked():
    assert assemble([b"a", b"\xf0\x9f"])[0] == ["a", "\ufffd"]


def test_the_earliest_of_several_stop_strings_wins():
    assert assemble([b"one two three"], ["three", "two"]) == (["one "], "two")


CALLED = '<tool_call>\n{"name": "f", "arguments": {"x": "END"}}\n</tool_call>'


@pytest.mark.parametrize(
    ("pieces", "stop", "reasoning", "answer", "reason"),
    [
        (["<think>a\n", "\nb</think>\n\n", "c\n\n\n", "d "], "\n\n", "a\n\nb", "c", "stop"),
        (["<think>END</", "think>xE", "ND y"], "END", "END", "x", "stop"),
        (["<think>a</think>", "b <"], " <", "a", "b", "stop"),
        (["So.\n\n", CALLED], "\n\n", "", "So.", "end"),
        (["So. ", CALLED], "END", "", "So.", "end"),
    ],
)
def test_a_stop_string_counts_only_in_the_answer(
    load, tmp_path, pieces, stop, reasoning, answer, reason
):
    engine = load(tiny.reciting_model(tmp_path / "m.gguf", pieces))
    schema = {"type": "object", "properties": {"x": {"type": "string"}}}
    run = generate(engine, stop=(stop,), tools=Tools(({"name": "f", "parameters": schema},)))
    assert (run.reasoning, run.answer, run.finish_reason) == (reasoning, answer, reason)
    assert run.tool_calls_text == (CALLED if CALLED in pieces else "")
    assert (run.finished.stop_string == stop) == (reason == "stop")
    assert generate(engine, stop=(stop,), raw=True).text == "".join(pieces).partition(stop)[0]
