"""Prompt sets: the bundled ones, and a user's in text, CSV, TSV, JSON or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from ..protocol.errors import InputError, warn
from ..protocol.requests import images_in, well_formed
from ..protocol.stored_request import StoredRequest
from ..runs.served import served_requests
from ..system import paths
from ..system.reading import read_text
from ..system.units import counted

MAX_BYTES = 25_000_000
MAX_PROMPTS = 100_000
PROMPT_KEYS = ("prompt", "prompts", "turns", "messages", "question", "instruction", "text")
UNCATEGORISED = "all"
HEADER_SEARCH_ROWS = 20
MAX_SERVED = 24
Workload = Literal["mixed", "code", "edits", "chat", "writing", "served"]
CATEGORIES: dict[Workload, tuple[str, ...]] = {
    "mixed": ("code", "chat", "code edit", "writing", "json", "text edit"),
    "code": ("code",),
    "edits": ("code edit", "text edit"),
    "chat": ("chat",),
    "writing": ("writing",),
}


@dataclass(frozen=True)
class Prompt:
    text: str
    category: str = UNCATEGORISED
    served: StoredRequest | UnsetType = UNSET  # the whole request, where the server took it


def read_prompts(path: Path) -> list[Prompt]:
    content, suffix = read_text(path, MAX_BYTES), path.suffix.lower()
    try:
        if suffix in (".csv", ".tsv"):
            prompts = _from_table(content)
        elif suffix in (".json", ".jsonl", ".ndjson"):
            prompts = _from_json(content)
        else:
            prompts = (Prompt(line.strip()) for _, line in _lines(content))
        found = list(islice((prompt for prompt in prompts if prompt.text.strip()), MAX_PROMPTS + 1))
    except (ValueError, csv.Error, RecursionError) as error:
        raise InputError(f"{path} cannot be read as prompts: {error}.") from error
    if not found:
        raise InputError(f"{path} holds no prompts. Put one on each line.")
    if len(found) > MAX_PROMPTS:
        raise InputError(f"{path} holds over {MAX_PROMPTS:,} prompts. Split it.")
    return found


def typed_prompts(text: str) -> list[Prompt]:
    """One to a line, unless lines of --- set longer ones apart."""
    parts = re.split(r"(?m)^[ \t]*-{3,}[ \t]*$", well_formed(text))
    texts = [part.strip() for part in (parts if len(parts) > 1 else parts[0].split("\n"))]
    if not any(texts):
        raise InputError("There are no prompts yet. Type or paste one on each line.")
    if len(text) > MAX_BYTES or len(texts) > MAX_PROMPTS:
        raise InputError(f"That is over {MAX_PROMPTS:,} prompts or 25 MB. Use fewer.")
    return [Prompt(prompt) for prompt in texts if prompt]


def _lines(content: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, each with its index."""
    return ((index, line) for index, line in enumerate(io.StringIO(content)) if line.strip())


def _from_json(content: str) -> Iterator[Prompt]:
    if content.lstrip().startswith("["):
        items = _parsed(content, 0)
        assert isinstance(items, list)
        return (_from_item(item, f"item {number}") for number, item in enumerate(items, 1))
    return (
        _from_item(_parsed(line.rstrip(), index), f"line {index + 1}")
        for index, line in _lines(content)
    )


def _parsed(text: str, lines_before: int) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {lines_before + error.lineno} is not valid JSON ({error.msg}). Give a JSON "
            "list, or one object on each line"
        ) from error


def _from_item(item: object, place: str) -> Prompt:
    fields = {"prompt": item}
    if isinstance(item, dict):
        fields = {key.strip().lower(): value for key, value in item.items()}
    value = next((fields[key] for key in PROMPT_KEYS if key in fields), None)
    if isinstance(value, list):  # only the first turn runs
        turn = next(filter(_is_user_turn, value), None)
        value = turn.get("content") if isinstance(turn, dict) else turn
    if not isinstance(value, str):
        raise ValueError(
            f'{place} has no prompt. Give it text under "prompt", "turns" or "messages"'
        )
    return Prompt(well_formed(value), well_formed(str(fields.get("category") or UNCATEGORISED)))


def _is_user_turn(turn: object) -> bool:
    return not isinstance(turn, dict) or str(turn.get("role")).lower() == "user"


def _from_table(content: str) -> Iterator[Prompt]:
    """Finds the delimiter and the header row by looking for a column named like a prompt."""
    csv.field_size_limit(MAX_BYTES)
    if content.lstrip().startswith("```"):  # pasted from a chat; the search skips the first fence
        content = content.rstrip().removesuffix("```")
    candidates = []
    for delimiter in ",;\t":
        for index, row in enumerate(islice(_rows(content, delimiter), HEADER_SEARCH_ROWS)):
            names = [cell.strip().lower() for cell in row]
            if set(names) & set(PROMPT_KEYS):
                # A title such as "Prompts" may stand above the header, which has more cells.
                score = (sum(map(bool, names)), "prompt" in names, -index)
                candidates.append((score, delimiter, index, names))
    if not candidates:
        raise ValueError('no column is headed "prompt". Add that header, or save it as a .txt file')
    _, delimiter, index, names = max(candidates, key=lambda candidate: candidate[0])
    return _from_rows(
        names, islice(_rows(content, delimiter), index + 1, None), index + 2, delimiter
    )


def _rows(content: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True)


def _from_rows(
    names: list[str], rows: Iterator[list[str]], first: int, delimiter: str
) -> Iterator[Prompt]:
    key = next(key for key in PROMPT_KEYS if key in names)
    if names.count(key) > 1:
        raise ValueError(f'two columns are headed "{key}". Rename one')
    for number, row in enumerate(rows, first):
        if any(cell.strip() for cell in row[len(names) :]):
            raise ValueError(
                f"row {number} has more cells than the header. Put quotes round a prompt that "
                f"contains {delimiter!r}"
            )
        cells = dict(zip(names, (cell.strip() for cell in row), strict=False))
        yield Prompt(cells.get(key, ""), cells.get("category") or UNCATEGORISED)


def workload_prompts(workload: Workload) -> list[Prompt]:
    if workload == "served":
        return served_prompts()
    prompts = read_prompts(paths.resource("prompts/sample.jsonl"))
    return interleave_categories(
        [
            prompt
            for category in CATEGORIES[workload]
            for prompt in prompts
            if prompt.category == category
        ]
    )


def served_prompts() -> list[Prompt]:
    """The server's latest stored requests, without duplicates.

    Those with images are left out: drafters and peers are given a prompt's tokens, which lack them.
    """
    found: dict[bytes, Prompt] = {}
    with_images = 0
    for stored in served_requests():
        if images_in(stored.messages):
            with_images += 1
            continue
        request = stored.to_request()
        kinds = {
            "infill": request.infill,
            "prediction": request.prediction,
            "schema": request.json_schema,
            "tools": request.tools,
            "completion": request.options.raw,
        }
        category = next(filter(kinds.get, kinds), "chat")
        identity = msgspec.json.encode(
            [request.messages, request.prompt_tokens or (), request.infill or (), category]
        )
        found.setdefault(identity, Prompt(request.prompt, category, stored))
        if len(found) == MAX_SERVED:
            break
    if with_images and not found:
        raise InputError(
            "Every request that the server has stored has images, and only text can be timed here. "
            "Choose other prompts."
        )
    if with_images:
        left_out = counted(with_images, "stored request")
        warn(f"This leaves out {left_out} with images, since only text can be timed here.")
    if not found:
        raise InputError("The server has stored no requests yet. Use it with its storage on.")
    return interleave_categories(list(found.values()))


def interleave_categories(prompts: list[Prompt]) -> list[Prompt]:
    """One of each category in turn, so that any first few are a fair sample."""
    by_category: dict[str, list[Prompt]] = {}
    for prompt in prompts:
        by_category.setdefault(prompt.category, []).append(prompt)
    return [prompt for row in zip_longest(*by_category.values()) for prompt in row if prompt]


class Example(msgspec.Struct, frozen=True):
    category: str
    title: str
    prompt: str


def load_examples() -> list[Example]:
    return msgspec.json.decode(paths.resource("examples.json").read_bytes(), type=list[Example])
