"""The prompt for filling in the middle of a file, laid out as llama-server's /infill does."""

from ..protocol.errors import PromptError
from ..protocol.requests import EXTRA_LEFT_OUT, FILE_TRIMMED, Infill
from .tokenizer import MOST_CHARACTERS_PER_TOKEN, ChatTokenizer

REPOSITORY, FILE_NAME, SNIPPET = "myproject\n", "filename\n", "\n\n--- snippet ---\n\n"
SUFFIX_SHARE = 1 / 4  # of the room, where both sides are too long; llama-server's ratio


def infill_tokens(
    tokenizer: ChatTokenizer, prefix: str, infill: Infill, room: int
) -> tuple[list[int], list[str]]:
    """The tokens, and a notice for whatever was left out to fit within `room`.

    With Qwen2.5-Coder's tokens: <rep> repository (<sep> name text)… <sep> name <pre> <suf> <mid>.
    """
    fim, encode = tokenizer.fim, tokenizer.encode
    if not {"pre", "suf", "mid"} <= fim.keys():
        raise PromptError(
            "This model has no tokens for filling in the middle. Serve one that has, such as "
            "Qwen2.5-Coder."
        )
    opening = [fim["rep"], *encode(REPOSITORY)] if "rep" in fim else []
    title = [fim["sep"], *encode(FILE_NAME)] if "sep" in fim else []
    if infill.trims:
        text_room = max(0, room - len(opening) - len(title) - 3)  # 3: <pre>, <suf> and <mid>
        before, after, is_trimmed = _near_cursor(tokenizer, prefix, infill.suffix, text_room)
    else:
        before, after, is_trimmed = encode(prefix), encode(infill.suffix), False
    notices = [FILE_TRIMMED] if is_trimmed else []
    files = [*title, fim["pre"], *before, fim["suf"], *after, fim["mid"]]
    for name, text in reversed(infill.extra):
        if len(name) + len(text) > MOST_CHARACTERS_PER_TOKEN * room:  # not worth tokenising
            return opening + files, [*notices, EXTRA_LEFT_OUT]
        heading = [fim["sep"], *encode(f"{name}\n")] if "sep" in fim else encode(SNIPPET)
        with_file = [*heading, *encode(text), *files]
        if len(opening) + len(with_file) > room:
            return opening + files, [*notices, EXTRA_LEFT_OUT]
        files = with_file
    return opening + files, notices


def _near_cursor(
    tokenizer: ChatTokenizer, prefix: str, suffix: str, room: int
) -> tuple[list[int], list[int], bool]:
    """The prefix's last tokens and the suffix's first, and whether any were left out."""
    most_characters = MOST_CHARACTERS_PER_TOKEN * room
    before = tokenizer.encode(prefix[max(0, len(prefix) - most_characters) :])
    after = tokenizer.encode(suffix[:most_characters])
    is_trimmed = len(before) + len(after) > room or max(len(prefix), len(suffix)) > most_characters
    after = after[: max(int(SUFFIX_SHARE * room), room - len(before))]
    return before[max(0, len(before) + len(after) - room) :], after, is_trimmed
