"""The prompt for filling in the middle of a file, laid out as llama-server's /infill does."""

from ..protocol.errors import PromptError
from ..protocol.requests import Infill
from .tokenizer import ChatTokenizer

REPOSITORY, FILE_NAME, SNIPPET = "myproject\n", "filename\n", "\n\n--- snippet ---\n\n"


def infill_tokens(
    tokenizer: ChatTokenizer, prefix: str, infill: Infill, room: int
) -> tuple[list[int], bool]:
    """The tokens, and whether the oldest extra files were left out to fit within `room`.

    With Qwen2.5-Coder's tokens: <rep> repository (<sep> name text)… <sep> name <pre> <suf> <mid>.
    """
    fim, encode = tokenizer.fim, tokenizer.encode
    if not {"pre", "suf", "mid"} <= fim.keys():
        raise PromptError(
            "This model has no tokens for filling in the middle. Serve one that has, such as "
            "Qwen2.5-Coder."
        )
    files = [fim["pre"], *encode(prefix), fim["suf"], *encode(infill.suffix), fim["mid"]]
    if "sep" in fim:
        files = [fim["sep"], *encode(FILE_NAME), *files]
    opening = [fim["rep"], *encode(REPOSITORY)] if "rep" in fim else []
    for name, text in reversed(infill.extra):
        heading = [fim["sep"], *encode(f"{name}\n")] if "sep" in fim else encode(SNIPPET)
        with_file = [*heading, *encode(text), *files]
        if len(opening) + len(with_file) > room:
            return opening + files, True
        files = with_file
    return opening + files, False
