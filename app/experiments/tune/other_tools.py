"""The best fixed setting, in each tool's own flags. They draft one length throughout."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from ...gguf.memory import context_for
from ...protocol.drafters import DRAFTERS
from ...protocol.events import ModelInfo
from ...protocol.requests import Setup
from ..configuration import LOOKUP_FLAGS, cache_flags, offload_flags

ALL_LAYERS = 999


@dataclass(frozen=True)
class FixedSetting:
    speed_up: float = 1.0  # predicted
    length: int = 0
    draft: str | None = None
    drafter: str = "model"


class Commands(Struct, frozen=True):
    llama_server: str
    koboldcpp: str
    lm_studio: str


def commands(
    setup: Setup, target: ModelInfo, fixed: list[FixedSetting], *, lookup: bool
) -> Commands:
    """Only llama-server is given lookup or a head."""
    # These tools take a whole context's memory at once, so they are not given all that would fit.
    tokens = context_for(target.context, setup.placement.context)
    layers, context, threads = map(str, (target.gpu_layers, tokens, target.threads))
    draft_layers = str(_draft_gpu_layers(setup, target))
    server = ["llama-server", "-m", setup.target, "-c", context, "-t", threads]
    if setup.placement.rpc:
        server += ["--rpc", ",".join(setup.placement.rpc)]
    server += [*offload_flags(target), *cache_flags(target)]
    best = max(fixed, key=lambda setting: setting.speed_up, default=FixedSetting())
    drafters = ([best.drafter] if best.length else []) + (["lookup"] if lookup else [])
    if drafters:
        server += ["--spec-type", ",".join(DRAFTERS[name].spec_type for name in drafters)]
    if best.draft:
        server += ["-md", best.draft, "-ngld", draft_layers]
    if best.length:
        server += ["--spec-draft-n-max", str(best.length)]
    if lookup:
        server += LOOKUP_FLAGS

    model = next((setting for setting in fixed if setting.drafter == "model"), FixedSetting())
    kobold = ["koboldcpp", "--model", setup.target, "--contextsize", context]
    kobold += ["--threads", threads, "--gpulayers", layers]
    studio = {"Model": Path(setup.target).name, "Context length": context, "CPU threads": threads}
    draft_name = Path(model.draft).name if model.draft else "none"
    studio |= {"GPU offload": layers, "Draft model": draft_name}
    if target.cpu_experts:
        kobold += ["--moecpu", str(target.cpu_experts)]
        studio["Layers with experts on the CPU"] = str(target.cpu_experts)
    if model.draft:
        kobold += ["--draftmodel", model.draft, "--draftamount", str(model.length)]
        kobold += ["--draftgpulayers", draft_layers]
        studio |= {"Max tokens to draft": str(model.length), "Drafting probability cutoff": "0"}
    settings = "\n".join(f"{name}: {value}" for name, value in studio.items())
    return Commands(quoted(server), quoted(kobold), settings)


def _draft_gpu_layers(setup: Setup, target: ModelInfo) -> int:
    if setup.placement.draft_gpu_layers is not None:
        return setup.placement.draft_gpu_layers
    return ALL_LAYERS if target.gpu_layers else 0


def quoted(words: list[str], *, for_powershell: bool = os.name == "nt") -> str:
    if not for_powershell:
        return shlex.join(words)
    # PowerShell takes each of these as a single quote, and escapes one by doubling it.
    doubled = str.maketrans({mark: 2 * mark for mark in "'‘’‚‛"})
    return " ".join(
        word if word.replace("-", "").isalnum() else f"'{word.translate(doubled)}'"
        for word in words
    )
