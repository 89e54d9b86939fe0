"""One way of running a target: the thing that Compare, Evaluate and Tune vary."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from msgspec import UNSET, Struct
from msgspec.structs import asdict, replace

from ..client.service import EngineClient
from ..gguf.model_file import model_name
from ..protocol.drafters import Speculation, uses_draft_file
from ..protocol.errors import DraftscopeError
from ..protocol.events import ModelInfo, RunStarted
from ..protocol.pipe import DrafterHits, TeacherForce
from ..protocol.provenance import Provenance
from ..protocol.requests import Request, Setup, messages_for
from ..protocol.settings import Options
from ..runs.run import Run
from ..system.progress import Monitor
from ..system.units import counted
from .prompts import Prompt

ALONE = "target alone"
DEFAULT_TOKENS = 128  # in Compare and Evaluate
LOOKUP_MEANING = "Lookup copies its guesses from earlier text, so it needs no draft model."
# llama-server's n-gram drafter: match 4 tokens, and draft 7.
LOOKUP_FLAGS = ["--spec-ngram-simple-size-n", "4", "--spec-ngram-simple-size-m", "7"]


def cache_flags(target: ModelInfo) -> list[str]:
    """llama-server's flags for a KV cache of the same type as the target's."""
    return ["-ctk", target.cache_type, "-ctv", target.cache_type] if target.cache_type else []


def offload_flags(target: ModelInfo) -> list[str]:
    """llama-server's flags for the same layers and experts on its devices as the target's."""
    experts = ["--n-cpu-moe", str(target.cpu_experts)] if target.cpu_experts else []
    return ["-ngl", str(target.gpu_layers), *experts]


class Configuration(Struct, frozen=True, kw_only=True):
    """In `exact` and the fields after it, None leaves the setting as it is."""

    draft: str | None = None
    speculation: Speculation = "auto"
    draft_tokens: int | None = None
    exact: bool | None = None
    threads: int | None = None
    draft_threads: int | None = None
    draft_gpu_layers: int | None = None

    @property
    def uses_draft(self) -> bool:
        return self.draft is not None and uses_draft_file(self.speculation)

    @property
    def name(self) -> str:
        """As it stands in CSV files, in JSON and in ledgers, which scripts read."""
        suffix = " alone" if self.uses_draft and self.speculation != "auto" else ""
        details = self._details("K=", "exact", "not exact")
        return ", ".join([self._drafter_name + suffix, *details])

    @property
    def title(self) -> str:
        """As people read it."""
        details = self._details("draft length ", "always the same text", "text may differ")
        if self.uses_draft and self.speculation != "auto":
            details.append("no lookup")
        name = f"the {ALONE}" if self.speculation == "off" else self._drafter_name
        return f"{name} ({', '.join(details)})" if details else name

    @property
    def _drafter_name(self) -> str:
        if self.draft and self.uses_draft:
            return model_name(Path(self.draft))
        names = {"off": ALONE, "auto": "no draft model"}
        return names.get(self.speculation, f"{self.speculation} alone")

    def _details(self, length: str, exact: str, not_exact: str) -> list[str]:
        details = {
            f"{length}{self.draft_tokens}": self.draft_tokens,
            exact if self.exact else not_exact: self.exact,
            counted(self.threads or 0, "thread"): self.threads,
            counted(self.draft_threads or 0, "draft thread"): self.draft_threads,
            counted(self.draft_gpu_layers or 0, "draft GPU layer"): self.draft_gpu_layers,
        }
        return [text for text, value in details.items() if value is not None]

    def applied_to(self, setup: Setup, options: Options) -> tuple[Setup, Options]:
        """If this needs no draft, the set-up keeps whichever it has, which saves a reload."""
        chosen = {name: value for name, value in asdict(self).items() if value is not None}
        placed = {name: chosen[name] for name in chosen.keys() & asdict(setup.placement).keys()}
        draft = self.draft if uses_draft_file(self.speculation) else setup.draft
        options = replace(options, speculation=self.speculation, draft_tokens=self.draft_tokens)
        options = replace(options, exact=chosen.get("exact", options.exact))
        return replace(setup, draft=draft, placement=replace(setup.placement, **placed)), options


BASELINE = Configuration(speculation="off")


class Testbed:
    """Runs one target in one configuration after another."""

    def __init__(self, client: EngineClient, setup: Setup, system: str) -> None:
        self.client, self._base, self._system = client, setup, system
        self.setup = replace(setup, draft=None)

    def load(self, configuration: Configuration, options: Options, monitor: Monitor) -> Options:
        """Loads its models, and returns `options` with the configuration applied."""
        base = replace(self._base, draft=self.setup.draft)
        self.setup, options = configuration.applied_to(base, options)
        with self._dropping_a_failed_draft():
            self.client.submit(self.setup).wait(monitor)
        return options

    def generate(
        self, prompt: Prompt, options: Options, monitor: Monitor, *, reuse_cache: bool
    ) -> Run:
        request = Request(messages=messages_for(prompt.text, self._system), options=options)
        if prompt.served:
            request = _replayed(prompt.served.to_request(), options)
        request = replace(request, reuse_cache=reuse_cache, is_trial=True)
        with self._dropping_a_failed_draft():
            run = self.client.submit(self.setup, request).finished_run(monitor)
            if run.dropped:  # its speed is not this configuration's
                raise DraftscopeError(run.dropped[0])
        return run

    def teacher_force(
        self, started: RunStarted, reply: list[int], monitor: Monitor, drafters: Sequence[str] = ()
    ) -> DrafterHits:
        sampling = started.request.options.sampling
        job = TeacherForce(started.prompt_tokens, reply, sampling, list(drafters))
        with self._dropping_a_failed_draft():
            return cast(DrafterHits, self.client.submit(self.setup, job).wait(monitor))

    @contextmanager
    def _dropping_a_failed_draft(self) -> Iterator[None]:
        """Forgets the draft on an error, or later configurations would keep it and fail too."""
        try:
            yield
        except DraftscopeError:
            self.setup = replace(self.setup, draft=None)
            raise


def _replayed(served: Request, options: Options) -> Request:
    """The request as its client sent it, but with the experiment's speculation and limit."""
    own = served.options
    options = replace(
        own,
        max_tokens=min(filter(None, (own.max_tokens, options.max_tokens)), default=None),
        speculation=options.speculation,
        draft_tokens=options.draft_tokens,
        exact=options.exact,
    )
    # With a time limit, the text would depend on the speed.
    infill = served.infill and replace(served.infill, patience_ms=0.0)
    return replace(served, options=options, infill=infill or UNSET, recall=UNSET)


def lane_jobs(
    lanes: Iterable[tuple[str, Configuration]], setup: Setup, options: Options
) -> Iterator[tuple[Setup, Request, Provenance]]:
    """Compare's lanes, each a prompt and its configuration, with one seed and one limit."""
    options = replace(options.seeded(), max_tokens=options.max_tokens or DEFAULT_TOKENS)
    for lane, (prompt, configuration) in enumerate(lanes):
        lane_setup, lane_options = configuration.applied_to(replace(setup, head=True), options)
        messages = messages_for(prompt, "")
        yield (
            lane_setup,
            Request(messages=messages, options=lane_options, time_baseline=True),
            Provenance(lane=lane),
        )
