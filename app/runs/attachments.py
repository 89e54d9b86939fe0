"""Text files in a message, and a reply's code as an edit of one of them."""

import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import UNSET, Struct, UnsetType

from ..protocol.errors import InputError
from ..protocol.provenance import Attachment
from ..protocol.requests import well_formed
from ..protocol.stored_request import StoredRequest
from ..system.reading import read_text

MAX_FILE_BYTES, MOST_FILES = 2_000_000, 20
LEAST_SHARED = 0.5  # guessed: no more of a block's words, and it is new code and no edit


class TextFile(Struct, frozen=True):
    name: str  # without its folder, since sessions get shared
    text: str

    @classmethod
    def read(cls, path: Path) -> "TextFile":
        if not path.is_file():  # a pipe would never end
            raise InputError(f"{path} is not a file. Choose a text file.")
        if not (text := read_text(path, MAX_FILE_BYTES)).strip():
            raise InputError(f"{path} is empty. Choose a file with text in it.")
        return cls(" ".join(well_formed(path.name).split()), text)

    @property
    def line_count(self) -> int:
        return self.text.removesuffix("\n").count("\n") + 1


class Writing(Struct, frozen=True):
    """A message as the user made it: what they typed, the files, and what steers the reply."""

    text: str = ""
    files: tuple[TextFile, ...] = ()
    json_schema: str | UnsetType = UNSET
    prediction: str | UnsetType = UNSET

    @classmethod
    def of(cls, request: StoredRequest) -> "Writing":
        prompt, attached = request.to_request().prompt, request.attachments or ()
        files = tuple(TextFile(one.name, prompt[one.start : one.end]) for one in attached)
        text = prompt[attached[-1].end :].partition("\n\n")[2] if attached else prompt
        return cls(text, files, request.json_schema, request.prediction)

    @property
    def is_blank(self) -> bool:
        return not (self.text.strip() or self.files)

    def rendered(self) -> tuple[str, tuple[Attachment, ...]]:
        """The files come first, so that another question about them finds them cached."""
        prompt, attachments = "", []
        for file in self.files:
            fence, language = fence_for(file.text), re.search(r"(?<=\.)\w+$|$", file.name)
            prompt += f"{file.name}:\n{fence}{language[0] if language else ''}\n"
            attachments.append(Attachment(file.name, len(prompt), len(prompt) + len(file.text)))
            prompt += file.text.removesuffix("\n") + f"\n{fence}\n\n"
        return prompt + self.text, tuple(attachments)


def fence_for(text: str) -> str:
    return "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))


class CodeBlock(NamedTuple):
    line: int  # of its opening fence
    code: str


def code_blocks(text: str) -> list[CodeBlock]:
    from markdown_it import MarkdownIt  # slow to import, and no command needs it

    tokens = MarkdownIt().disable(["inline", "html_block"]).parse(text.replace("\r", " "))
    return [CodeBlock(one.map[0], one.content) for one in tokens if one.type == "fence" and one.map]


def edits_of(files: Sequence[TextFile], answer: str) -> dict[TextFile, str]:
    """For each file, the answer's block that is most like it. Of equal files, the last counts."""
    words = {file: _words(file.text) for file in reversed(files)}
    best: dict[TextFile, tuple[float, str]] = {}
    for code in [block.code for block in code_blocks(answer)] or [answer]:
        own = _words(code)
        likeness = {file: len(own & its) / max(1, len(own | its)) for file, its in words.items()}
        file = max(likeness, key=likeness.__getitem__, default=None)
        if file and len(own & words[file]) > LEAST_SHARED * len(own):
            best[file] = max(best.get(file, (0.0, "")), (likeness[file], code))
    return {file: code for file, (_, code) in best.items()}


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def patch_lines(edits: Iterable[tuple[TextFile, str]]) -> list[str]:
    """A unified diff, as `git apply` and `patch -p1` take it."""
    lines: list[str] = []
    for file, code in edits:
        code = code.removesuffix("\n") + "\n" * file.text.endswith("\n")  # a fence cannot tell
        old, new = (re.findall(r".*\n|.+", text) for text in (file.text, code))
        end = "\t" * (" " in file.name)  # or `patch` would cut the name at its first space
        for line in difflib.unified_diff(old, new, f"a/{file.name}{end}", f"b/{file.name}{end}"):
            lines += [line[:-1]] if line.endswith("\n") else [line, "\\ No newline at end of file"]
    return lines
