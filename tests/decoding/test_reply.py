from hypothesis import given
from hypothesis import strategies as st

from app.decoding.stop_strings import TextAssembler
from app.protocol.events import Token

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
