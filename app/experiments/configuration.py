"""One way of running a target: the thing that Compare, Evaluate and Tune vary."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from ..gguf.model_file import model_name
from ..protocol.requests import Options, Setup, Speculation
from ..system.units import counted

ALONE = "target alone"
LOOKUP_FLAGS = ["--spec-ngram-simple-size-n", "4", "--spec-ngram-simple-size-m", "7"]


class Configuration(Struct, frozen=True, kw_only=True):
    """From `exact` on, None leaves a setting as it is."""

    draft: str | None = None
    speculation: Speculation = "auto"
    draft_tokens: int | None = None
    exact: bool | None = None
    threads: int | None = None
    draft_threads: int | None = None
    draft_gpu_layers: int | None = None

    @property
    def uses_draft(self) -> bool:
        return self.draft is not None and self.speculation not in ("off", "lookup")

    @property
    def name(self) -> str:
        alone = {"off": ALONE, "lookup": "lookup alone", "head": "head alone"}
        parts = [alone.get(self.speculation, "no draft model")]
        if self.draft and self.uses_draft:
            parts = [model_name(Path(self.draft)) + " alone" * (self.speculation != "auto")]
        details = {
            f"K={self.draft_tokens}": self.draft_tokens,
            "exact" if self.exact else "not exact": self.exact,
            counted(self.threads or 0, "thread"): self.threads,
            counted(self.draft_threads or 0, "draft thread"): self.draft_threads,
            counted(self.draft_gpu_layers or 0, "draft GPU layer"): self.draft_gpu_layers,
        }
        return ", ".join(parts + [text for text, value in details.items() if value is not None])

    def applied_to(self, setup: Setup, options: Options) -> tuple[Setup, Options]:
        """One that needs no draft leaves the loaded one where it is, which saves a reload."""
        chosen = {name: value for name, value in asdict(self).items() if value is not None}
        placed = {name: chosen[name] for name in chosen.keys() & asdict(setup.placement).keys()}
        draft = setup.draft if self.speculation in ("off", "lookup") else self.draft
        options = replace(
            options,
            speculation=self.speculation,
            draft_tokens=self.draft_tokens,
            exact=chosen.get("exact", options.exact),
        )
        return replace(setup, draft=draft, placement=replace(setup.placement, **placed)), options


BASELINE = Configuration(speculation="off")
