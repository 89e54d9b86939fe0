"""A model at a glance: what it can do, whether it fits, and whether it is in use."""

from collections.abc import Iterable

from ...gguf.memory import Fit, FreeMemory, estimate_bytes
from ...gguf.profile import Profile
from ...models import traits
from ...models.library import OURS, LibraryEntry
from ...protocol.settings import Placement
from ...system.units import format_bytes, format_parameters
from ..state.shared import WindowState
from .cards import Badge, Card

TRAIT_ICONS = {
    traits.VISION.name: "eye",
    traits.NO_PROJECTOR.name: "eye-off",
    traits.REASONING.name: "brain",
    traits.TOOLS.name: "wrench",
    traits.EXPERTS.name: "network",
    traits.HEAD.name: "zap",
    traits.BASE.name: "file-text",
}
FITS: dict[Fit, Badge] = {
    "fits": Badge("Fits", "circle-check", "", "good"),
    "tight": Badge("Tight fit", "circle-alert", "", "warning"),
    "split": Badge("Partly on the GPU", "circle-alert", "", "warning"),
    "too large": Badge("Too large", "circle-x", "", "warning"),
}
TARGET = Badge("Target", "message-square", "The model that writes the chat's replies.", "accent")
DRAFT = Badge("Draft model", "feather", "It guesses for the chat's target.", "accent")
LOADED = Badge("Loaded", "memory-stick", "It is in memory now.", "good")


def trait_badges(found: Iterable[traits.Trait]) -> list[Badge]:
    return [Badge(trait.name, TRAIT_ICONS[trait.name], trait.meaning) for trait in found]


def fit_badge(free: FreeMemory, needed_bytes: int, model: Profile | None = None) -> Badge:
    return FITS[free.fit(needed_bytes)]._replace(tip=free.describe(needed_bytes, model))


def model_badges(model: Profile, free: FreeMemory | None, placement: Placement) -> list[Badge]:
    """The fit is that of the model alone, with the context and the hardware of the settings."""
    badges = trait_badges(traits.traits_of(model))
    if model.is_made_to_see and not (model.can_see or model.head_of):
        badges += trait_badges([traits.NO_PROJECTOR])
    if free and not model.head_of:
        needed_bytes = estimate_bytes(model, None, placement.context, placement.cache)
        badges.append(fit_badge(free.usable_for(model, placement), needed_bytes, model))
    return badges


def loaded_paths(state: WindowState) -> tuple[str | None, ...]:
    loaded, setup = state.client.loaded, state.client.setup
    return (setup.target, setup.draft if loaded.draft else None) if loaded and setup else ()


def library_card(entry: LibraryEntry, state: WindowState) -> Card:
    model, now = entry.profile, state.preferences.now
    if model is None:
        broken = Badge("Cannot run", "circle-x", entry.problem or "", "warning")
        return Card(entry.name, entry.problem or "", badges=[broken], tip=entry.path)
    setup = state.preferences.setup
    uses = (TARGET, [now.target]), (DRAFT, [setup and setup.draft]), (LOADED, loaded_paths(state))
    facts = [format_parameters(model.parameters), model.quantisation, model.architecture]
    return Card(
        title=entry.name,
        detail=" · ".join(facts if entry.source == OURS else [*facts, entry.source]),
        corner=format_bytes(model.stored_bytes),
        marks=[mark for mark, paths in uses if entry.path in paths],
        badges=model_badges(model, state.library.free, now.placement),
        tip=f"{entry.path}\nProjector: {entry.projector}" if entry.projector else entry.path,
    )
