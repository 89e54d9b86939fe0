"""What a setting means for this machine, this model and the other settings. Nothing here is Qt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...gguf.memory import estimate_bytes, window_saving_bytes
from ...gguf.profile import Profile
from ...protocol.drafters import DRAFTERS, uses_draft_file
from ...protocol.events import Build
from ...protocol.settings import DEFAULT_CONTEXT, MAX_CONTEXT, STOCK, Cache
from ...system.units import counted, format_bytes
from ..state.preferences import LARGEST_ZOOM, SMALLEST_ZOOM

SHORTEST_CONTEXT, LONGEST_CONTEXT = 512, 131_072  # on the slider; the latter without a target
USUAL_LAYERS = 64  # on the slider, without a model
NO_GPU = "No GPU can be used, so this does nothing."
NO_DRAFT = "There is no draft model, so this does nothing."


def _steps(first: float, last: float, step: float) -> list[float]:
    return [round(first + count * step, 6) for count in range(round((last - first) / step) + 1)]


def _doublings(first: int, last: int) -> list[int]:
    """A logarithmic scale of round numbers, such as 512, 768, 1024, 1536. It ends on `last`."""
    rising = (factor * 2**power for power in range(24) for factor in (2, 3))
    return [*(value for value in rising if first <= value < last), last]


# The values that a slider offers. Any other valid one can be typed.
STOPS: dict[str, Sequence[float]] = {
    "temperature": _steps(0, 2, 0.05),
    "top_k": range(201),
    "top_p": _steps(0, 1, 0.01),
    "min_p": _steps(0, 0.5, 0.01),
    "repeat_penalty": _steps(1, 1.5, 0.01),
    "max_tokens": _doublings(16, 32_768),
    "draft_tokens": range(17),
    "zoom": range(SMALLEST_ZOOM, LARGEST_ZOOM + 1),
}


@dataclass(frozen=True)
class Situation:
    values: Mapping[str, Any]  # of every setting
    cores: int
    automatic_threads: int
    target: Profile | None = None
    draft: Profile | None = None
    has_draft: bool = False  # even where its profile is not known
    build: Build | None = None  # None until the machine has been looked at
    loaded_context: int | None = None  # once the engine has loaded this target like this

    @property
    def lacks_gpu(self) -> bool:
        return self.build is not None and not self.build.gpu_offload

    @property
    def lacks_our_kernels(self) -> bool:
        return self.build is not None and self.build.kernels_used == STOCK


class SettingAdvice(NamedTuple):
    note: str = ""  # shown after the setting's help
    is_warning: bool = False
    idle: str = ""  # why the setting does nothing at present; shown in place of its help
    is_needless: bool = False  # on this machine or model, so it is hidden while at its default
    stops: Sequence[float] = ()
    automatic: float | None = None  # what no value comes to, where that is known


def advice_on(name: str, situation: Situation) -> SettingAdvice:
    advice = ADVISERS[name](situation) if name in ADVISERS else SettingAdvice()
    return advice._replace(stops=STOPS[name]) if name in STOPS else advice


def _needless(cause: str, stops: Sequence[float] = ()) -> SettingAdvice:
    return SettingAdvice(idle=cause, is_needless=True, stops=stops)


def _filter(situation: Situation) -> SettingAdvice:
    if situation.values["temperature"] == 0:
        return SettingAdvice(idle="At temperature 0 this does nothing.")
    return SettingAdvice()


def _token_limit(_situation: Situation) -> SettingAdvice:
    return SettingAdvice(automatic=STOPS["max_tokens"][-1])


def _reasoning(situation: Situation) -> SettingAdvice:
    if situation.target and not situation.target.has_reasoning_switch:
        return SettingAdvice(idle="This model has no switch for reasoning, so this is left out.")
    if situation.values["raw"]:
        return SettingAdvice(
            idle="Raw completion has no switch for reasoning, so this does nothing."
        )
    return SettingAdvice()


def _drafters(situation: Situation) -> SettingAdvice:
    chosen, target = situation.values["speculation"], situation.target
    if chosen == "auto":
        return SettingAdvice("With all, each is used where it saves time.")
    if chosen not in DRAFTERS:
        return SettingAdvice("With none, the target writes alone.")
    has_own = chosen == "head" and target and target.has_head
    if target and uses_draft_file(chosen) and not (situation.has_draft or has_own):
        return SettingAdvice(
            "This one needs a draft file. Choose one, or choose All.", is_warning=True
        )
    return SettingAdvice(f"{DRAFTERS[chosen].meaning}.")


def _draft_length(situation: Situation) -> SettingAdvice:
    if situation.values["speculation"] == "off":
        return SettingAdvice(idle="The drafters are off, so this does nothing.")
    if situation.values["draft_tokens"] is None:
        return SettingAdvice("Automatic takes the fastest length for each round.")
    return SettingAdvice("A fixed length is seldom faster than Automatic.")


def _context(situation: Situation) -> SettingAdvice:
    target, asked = situation.target, situation.values["context"]
    trained = min(target.context, MAX_CONTEXT) if target else 0
    stops = _doublings(SHORTEST_CONTEXT, trained or LONGEST_CONTEXT)
    if not (target and trained):
        return SettingAdvice(
            "" if asked else "Automatic is as much as fits in memory.", stops=stops
        )
    if asked is None:
        note, tokens = _automatic_context(situation, trained)
        return SettingAdvice(note, stops=stops, automatic=tokens)
    if asked > trained:
        note = f"This model was trained on {trained:,}, and writes worse beyond that."
        return SettingAdvice(note, is_warning=True, stops=stops)
    cache = Cache(situation.values["cache_type"], situation.values["window_cache"])
    size = format_bytes(estimate_bytes(target, situation.draft, asked, cache))
    note = f"This model can take {trained:,}. With {asked:,} in use, the models need about {size}."
    return SettingAdvice(note, stops=stops)


def _automatic_context(situation: Situation, trained: int) -> tuple[str, int]:
    if (loaded := situation.loaded_context) == trained:
        return f"Automatic gave all of this model's {trained:,}.", trained
    if loaded:
        return f"Automatic gave {loaded:,} of this model's {trained:,}.", loaded
    if situation.lacks_our_kernels and situation.lacks_gpu and trained > DEFAULT_CONTEXT:
        note = (
            f"Automatic gives {DEFAULT_CONTEXT:,} of this model's {trained:,}, since here a "
            "context takes all its memory at once."
        )
        return note, DEFAULT_CONTEXT
    return f"Automatic gives as much of this model's {trained:,} as fits in memory.", trained


def _threads(situation: Situation, name: str, automatic: int, meaning: str) -> SettingAdvice:
    cores, asked = situation.cores, situation.values[name]
    advice = SettingAdvice(stops=range(1, cores + 1), automatic=automatic)
    if asked is None:
        return advice._replace(note=f"Automatic is {automatic}, {meaning}.")
    if asked > cores:
        note = f"More than this machine's {counted(cores, 'core')} is much slower."
        return advice._replace(note=note, is_warning=True)
    return advice


def _target_threads(situation: Situation) -> SettingAdvice:
    return _threads(situation, "threads", situation.automatic_threads, "one for each fast core")


def _draft_threads(situation: Situation) -> SettingAdvice:
    targets = situation.values["threads"] or situation.automatic_threads
    advice = _threads(situation, "draft_threads", targets, "as the target")
    return (
        advice._replace(idle=NO_DRAFT) if situation.target and not situation.has_draft else advice
    )


def _layers(
    situation: Situation, name: str, model: Profile | None, *, has_device: bool
) -> SettingAdvice:
    layers = model.layers + 1 if model else USUAL_LAYERS  # llama.cpp counts the output as one
    stops = range(layers + 1)
    if not has_device:
        return _needless(NO_GPU, stops)
    if situation.values[name] is None:
        return SettingAdvice("Automatic is as many as fit.", stops=stops)
    return SettingAdvice(f"This model has {layers}." if model else "", stops=stops)


def _target_layers(situation: Situation) -> SettingAdvice:
    has_device = not situation.lacks_gpu or bool(situation.values["rpc"])
    return _layers(situation, "gpu_layers", situation.target, has_device=has_device)


def _draft_layers(situation: Situation) -> SettingAdvice:
    has_gpu = not situation.lacks_gpu
    advice = _layers(situation, "draft_gpu_layers", situation.draft, has_device=has_gpu)
    if has_gpu and situation.target and not situation.has_draft:
        return advice._replace(idle=NO_DRAFT)
    return advice


def _cpu_experts(situation: Situation) -> SettingAdvice:
    target = situation.target
    stops = range((target.layers if target else USUAL_LAYERS) + 1)
    if target and not target.expert_parameters:
        return _needless("This model has no experts, so this does nothing.", stops)
    if situation.lacks_gpu and not situation.values["rpc"]:
        return _needless(NO_GPU, stops)
    is_automatic = situation.values["cpu_experts"] is None
    return SettingAdvice("Automatic is as few as needed." if is_automatic else "", stops=stops)


def _rpc(situation: Situation) -> SettingAdvice:
    if situation.build and not situation.build.rpc:
        return _needless("This build of llama.cpp cannot use other machines.")
    return SettingAdvice()


def _kernels(situation: Situation) -> SettingAdvice:
    if situation.lacks_our_kernels:
        return SettingAdvice(idle="Draftscope's kernels cannot run here, so llama.cpp's always do.")
    return SettingAdvice()


def _cache_type(situation: Situation) -> SettingAdvice:
    if situation.target and not situation.target.cache_quantises:
        return _needless("This model's cache is always 16-bit.")
    return SettingAdvice()


def _window_cache(situation: Situation) -> SettingAdvice:
    if situation.target and not situation.target.window:
        return _needless("This model has no sliding-window layers, so this does nothing.")
    if not situation.target:
        return SettingAdvice()
    context = situation.values["context"] or situation.loaded_context or situation.target.context
    saving = window_saving_bytes(situation.target, context, Cache(situation.values["cache_type"]))
    note = f"With {context:,} tokens in use, it saves {format_bytes(saving)}."
    return SettingAdvice(note if saving else "")


ADVISERS: dict[str, Callable[[Situation], SettingAdvice]] = {
    **dict.fromkeys(("top_k", "top_p", "min_p", "seed"), _filter),
    "max_tokens": _token_limit,
    "reasoning": _reasoning,
    "speculation": _drafters,
    "draft_tokens": _draft_length,
    "context": _context,
    "threads": _target_threads,
    "draft_threads": _draft_threads,
    "gpu_layers": _target_layers,
    "draft_gpu_layers": _draft_layers,
    "cpu_experts": _cpu_experts,
    "rpc": _rpc,
    "kernels": _kernels,
    "cache_type": _cache_type,
    "window_cache": _window_cache,
}
