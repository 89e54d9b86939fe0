"""The known families of models. A new one is a file here and an entry in `FAMILIES`.

A model of no known family still works: `Dialect` infers its markers from its template, and it is
offered tools in Hermes's syntax.
"""

from ...protocol.markers import Markers
from . import (
    apriel,
    command,
    deepseek,
    gemma4,
    glm,
    gpt_oss,
    hermes,
    kimi_k2,
    kimi_k3,
    lfm2,
    llama3,
    minimax,
    minimax_m3,
    mistral,
    muse,
    qwen3_coder,
)

# If a template fits several families, the first wins.
FAMILIES = (
    gpt_oss.FAMILY,
    gemma4.FAMILY,
    mistral.FAMILY,
    hermes.FAMILY,
    qwen3_coder.FAMILY,
    llama3.FAMILY,
    glm.FAMILY,
    deepseek.FAMILY,
    minimax.FAMILY,
    minimax_m3.FAMILY,
    lfm2.FAMILY,
    kimi_k2.FAMILY,
    muse.FAMILY,
    kimi_k3.FAMILY,
    command.FAMILY,
    apriel.FAMILY,
)
COMMON_MARKERS = tuple(
    family.markers for family in FAMILIES if family.markers and family.markers_are_common
)
RARE_MARKERS = tuple(
    family.markers for family in FAMILIES if family.markers and not family.markers_are_common
)
CALL_SYNTAXES = {syntax.name: syntax for family in FAMILIES for syntax in family.call_syntaxes}
FALLBACK_CALL_SYNTAX = hermes.CALLS


def candidate_markers(own: Markers | None) -> tuple[Markers, ...]:
    """The markers to look for in a reply: the model's own first, then the common ones."""
    return (own, *COMMON_MARKERS) if own else COMMON_MARKERS


def answer_channel(markers: Markers) -> str:
    return next((family.answer_channel for family in FAMILIES if family.markers == markers), "")
