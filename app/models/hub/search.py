"""Searches the Hub for GGUF repositories."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from huggingface_hub import ModelInfo, get_session
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status
from msgspec import Struct

from ...gguf.profile import template_calls_tools, template_reasons
from ...system.progress import Monitor
from ...system.units import format_parameters
from .connection import HubError, NotOnHubError, explaining_hub_errors, hub_api
from .reference import parse_reference
from .repository import Repository, fetch_repository

RESULTS = 20
PARALLEL_REQUESTS = 5


class Quantised(Struct, frozen=True):
    file: str
    quantisation: str
    size_bytes: int
    projector: str | None = None  # the file that a download brings with it
    projector_bytes: int = 0


class Hit(Struct, kw_only=True):
    id: str
    downloads: int | None
    licence: str | None
    gated: bool
    parameters: int | None
    files: list[Quantised] = []
    reasons: bool = False  # these two go by the chat template, where the Hub gives it
    calls_tools: bool = False
    sees: bool = False  # by its files, or by the Hub's tags until those are known

    def cells(self) -> list[str]:
        """Repository, parameters, downloads, licence and access."""
        return [
            self.id,
            format_parameters(self.parameters) if self.parameters else "",
            "" if self.downloads is None else f"{self.downloads:,}",
            self.licence or "",
            "gated" if self.gated else "open",
        ]


def search(words: str, monitor: Monitor) -> list[Hit]:
    """Most downloaded first. A pasted id or address finds just that repository."""
    if reference := parse_reference(words):
        repository = fetch_repository(reference.repository, monitor)
        return [_with_files(_hit(repository.info), repository)]

    def list_models() -> list[Hit]:
        with explaining_hub_errors("The search"):
            # Not HfApi.list_models, which retries for 23 s before it says that there is no network.
            address = f"{hub_api().endpoint}/api/models"
            query: dict[str, Any] = {
                "filter": "gguf",
                "search": words.strip(),
                "sort": "downloads",
                "limit": RESULTS,
            }
            query["expand"] = ["downloads", "gated", "gguf", "tags", "cardData"]
            response = get_session().get(address, params=query, headers=build_hf_headers())
            hf_raise_for_status(response)
            return [_hit(ModelInfo(**item)) for item in response.json()[:RESULTS]]

    try:
        return monitor.wait_for(list_models)
    except NotOnHubError:  # the real Hub never refuses a search; it returns an empty list
        raise HubError(
            "The Hub's search cannot be reached from here, so you may be offline or behind a "
            "mirror. Check the network, HF_ENDPOINT and HF_TOKEN, or give a repository's id."
        ) from None


def add_files(hits: list[Hit], monitor: Monitor) -> list[Hit]:
    """A repository that will not answer keeps an empty list."""

    def add(hit: Hit) -> None:
        with suppress(HubError):
            _with_files(hit, fetch_repository(hit.id, monitor))

    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        list(pool.map(add, [hit for hit in hits if not hit.files]))
    return hits


def _with_files(hit: Hit, repository: Repository) -> Hit:
    hit.files = []
    for model in repository.models():
        projector = repository.projector_for(model)
        brought = (projector.name, projector.size_bytes) if projector else (None, 0)
        hit.files.append(Quantised(model.name, model.quantisation, model.size_bytes, *brought))
    hit.sees = any(file.projector for file in hit.files)
    return hit


def _hit(info: ModelInfo) -> Hit:
    parameters, template = map((info.gguf or {}).get, ("total", "chat_template"))
    return Hit(
        id=str(info.id),
        downloads=info.downloads if isinstance(info.downloads, int) else None,
        licence=_licence(info),
        gated=bool(info.gated),
        parameters=parameters if isinstance(parameters, int) else None,
        reasons=isinstance(template, str) and template_reasons(template),
        calls_tools=isinstance(template, str) and template_calls_tools(template),
        sees="image-text-to-text" in (info.tags or ()),
    )


def _licence(info: ModelInfo) -> str | None:
    tagged = (tag.removeprefix("license:") for tag in info.tags or () if tag.startswith("license:"))
    on_card = info.card_data.get("license") if info.card_data else None
    return next(tagged, str(on_card) if on_card else None)
