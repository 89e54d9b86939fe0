"""The prompt for filling in the middle of a file, laid out as llama-server's /infill does."""

from ..protocol.errors import PromptError
from ..protocol.requests import Infill
from .tokenizer import ChatTokenizer

REPOSITORY, FILE_NAME, SNIPPET = "myproject\n", "filename\n", "\n\n--- snippet ---\n\n"


def infill_tokens(
    tokenizer: ChatTokenizer, prefix: str, infill: Infill, room: int
) -> tuple[list[int], bool]:
    """Also whether extra files were left out, the oldest first, to stay within `room` tokens.

    With Qwen2.5-Coder's tokens: <rep> repository (<sep> name text)… <sep> name <pre> <suf> <mid>.
    """
    fim, encode = tokenizer.fim, tokenizer.encode
    if not {"pre", "suf", "mid"} <= fim.keys():
        raise PromptError(
            "This model has no tokens for filling in the middle. Serve one that has, such as "
            "Qwen2.5-Coder."
        )
    own = [fim["pre"], *encode(prefix), fim["suf"], *encode(infill.suffix), fim["mid"]]
    own = [fim["sep"], *encode(FILE_NAME), *own] if "sep" in fim else own
    opening = [fim["rep"], *encode(REPOSITORY)] if "rep" in fim else []
    for name, text in reversed(infill.extra):
        heading = [fim["sep"], *encode(f"{name}\n")] if "sep" in fim else encode(SNIPPET)
        if len(opening) + len(more := [*heading, *encode(text), *own]) > room:
            return opening + own, True
        own = more
    return opening + own, False
