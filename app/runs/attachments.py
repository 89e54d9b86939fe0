"""Text files, PDFs and images in a message, and a reply's code as an edit of one of them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from ..protocol.errors import InputError
from ..protocol.images import Image
from ..protocol.provenance import Attachment, TextForm
from ..protocol.requests import Message, well_formed
from ..protocol.stored_request import StoredRequest
from ..system.images import looks_like_image, read_image
from ..system.pdfs import MAX_PDF_BYTES, looks_like_pdf, page_count, read_pdf
from ..system.reading import decode_text, read_bytes
from ..system.units import counted
from .text_form import form_of

MAX_FILE_BYTES, MAX_FILES = 2_000_000, 20
# Guessed: a code block is an edit of a file if over this share of its words are in the file.
MIN_SHARED_WORDS = 0.5


class TextFile(Struct, frozen=True):
    name: str  # without its folder, since sessions get shared
    text: str  # its lines end in \n
    form: TextForm = TextForm()

    @classmethod
    def read(cls, path: Path) -> "TextFile":
        if not path.is_file():  # a pipe would never end
            raise InputError(f"{path} is not a file. Choose a text file.")
        content = read_bytes(path, MAX_FILE_BYTES)
        if not (text := decode_text(content, path)).strip():
            raise InputError(f"{path} is empty. Choose a file with text in it.")
        return cls(_name_of(path), text, form_of(content))

    @property
    def is_pdf(self) -> bool:
        """Its text was extracted, so no patch can change the file."""
        return self.name.lower().endswith(".pdf")

    @property
    def line_count(self) -> int:
        return self.text.removesuffix("\n").count("\n") + 1

    @property
    def extent(self) -> str:
        if self.is_pdf:
            return counted(page_count(self.text), "page")
        return counted(self.line_count, "line")


def read_attachment(path: Path, *, can_see: bool) -> list[TextFile | Image]:
    """A text file, an image, or a PDF's text and, if `can_see`, an image of each scanned page.

    An image is read either way, so that the caller can offer a model that sees it.
    """
    if path.exists() and not path.is_file():  # a pipe would never end
        raise InputError(f"{path} is not a file. Choose a text file, a PDF or an image.")
    if looks_like_pdf(path):
        name = _name_of(path)
        text, scans = read_pdf(read_bytes(path, MAX_PDF_BYTES), name, can_see=can_see)
        file = TextFile(name, text)
        return [file if file.is_pdf else replace(file, name=f"{name}.pdf"), *scans]
    return [read_image(path) if looks_like_image(path) else TextFile.read(path)]


def _name_of(path: Path) -> str:
    return " ".join(well_formed(path.name).split())


class ComposedMessage(Struct, frozen=True):
    """A message as the user made it: the typed text, files, images, a schema, a prediction."""

    text: str = ""
    files: tuple[TextFile, ...] = ()
    json_schema: str | UnsetType = UNSET
    prediction: str | UnsetType = UNSET
    images: tuple[Image, ...] = ()

    @classmethod
    def of(cls, request: StoredRequest) -> "ComposedMessage":
        prompt, attached = request.to_request().prompt, request.attachments or ()
        files = tuple(
            TextFile(file.name, prompt[file.start : file.end], file.form or TextForm())
            for file in attached
        )
        text = prompt[attached[-1].end :].partition("\n\n")[2] if attached else prompt
        images = request.messages[-1].images if request.messages else ()
        return cls(text, files, request.json_schema, request.prediction, images or ())

    @property
    def is_blank(self) -> bool:
        return not (self.text.strip() or self.files or self.images)

    def message(self) -> Message:
        """The images come before all text, so that another question finds them cached."""
        images = tuple(replace(image, at=0) for image in self.images)
        return Message("user", well_formed(self.rendered()[0]), images=images or UNSET)

    def rendered(self) -> tuple[str, tuple[Attachment, ...]]:
        """The message's text, and where the files lie in it.

        The files come first, so that another question about them finds them cached.
        """
        prompt, attachments = "", []
        for file in self.files:
            fence, extension = fence_for(file.text), re.search(r"\.(\w+)$", file.name)
            language = extension[1] if extension and not file.is_pdf else ""
            prompt += f"{file.name}:\n{fence}{language}\n"
            form = UNSET if file.form == TextForm() else file.form
            start = len(prompt)
            attachments.append(Attachment(file.name, start, start + len(file.text), form))
            prompt += file.text.removesuffix("\n") + f"\n{fence}\n\n"
        return prompt + self.text, tuple(attachments)


def fence_for(text: str) -> str:
    """A Markdown fence that is longer than any run of backticks in the text."""
    return "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))


class CodeBlock(NamedTuple):
    line: int  # of its opening fence
    code: str


def code_blocks(text: str) -> list[CodeBlock]:
    from markdown_it import MarkdownIt  # slow to import, and no command needs it

    tokens = MarkdownIt().disable(["inline", "html_block"]).parse(text.replace("\r", " "))
    fences = (token for token in tokens if token.type == "fence")
    return [CodeBlock(fence.map[0], fence.content) for fence in fences if fence.map]


def edits_of(files: Sequence[TextFile], answer: str) -> dict[TextFile, str]:
    """For each file, the answer's block that is most like it. Of equal files, the last counts."""
    words = {file: _words(file.text) for file in reversed(files) if not file.is_pdf}
    best: dict[TextFile, tuple[float, str]] = {}
    for code in [block.code for block in code_blocks(answer)] or [answer]:
        code_words = _words(code)
        likeness = {file: _jaccard(code_words, words[file]) for file in words}
        file = max(likeness, key=likeness.__getitem__, default=None)
        if file and len(code_words & words[file]) > MIN_SHARED_WORDS * len(code_words):
            best[file] = max(best.get(file, (0.0, "")), (likeness[file], code))
    return {file: code for file, (_, code) in best.items()}


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _jaccard(first: set[str], second: set[str]) -> float:
    return len(first & second) / max(1, len(first | second))
