"""Chooses what goes into the next pass, from the spans that the replies are waiting for."""

from collections.abc import Sequence

from ..gguf.memory import usual_chunk
from ..llama.model import Model, Work

# Guessed. Beside replies that are being written, a pass reads this share of the usual chunk:
# enough to keep the cores busy, and little enough that those replies go on.
PROMPT_SHARE = 0.25


def choose_batch(model: Model, waiting: Sequence[Work], *, beside_reply: bool) -> list[Work]:
    """`waiting` has the oldest first. A prompt's span may be cut short to fit.

    A mixture of experts' larger chunk is for prompts alone: beside a reply it would be a stall.
    """
    usual = usual_chunk(model.info.gpu_layers)
    rounds = [work for work in waiting if work.rows]
    prompts = sorted((work for work in waiting if not work.rows), key=lambda w: w.prompt_left)
    most = usual if rounds or beside_reply else model.chunk
    for work in filter(_can_be_cut, prompts):
        work.tokens = work.tokens[:most]
    if prompts and rounds and prompts[0].prompt_left > usual and _can_be_cut(prompts[0]):
        prompts[0].tokens = prompts[0].tokens[: int(PROMPT_SHARE * usual)]
    # A recurrent model cannot put a prompt beside a round, so there the two take turns.
    oldest = next(work for work in waiting if work.rows or work is prompts[0])
    if oldest.image:  # its pass is its own, and so it takes turns with all others
        return [oldest]
    prompts = [work for work in prompts if not work.image]
    is_prompts_turn = model.is_recurrent and not oldest.rows
    batch: list[Work] = []
    tokens = rows = 0
    for work in prompts if is_prompts_turn else (*rounds, *prompts):
        is_long_prompt = not work.rows and work.prompt_left > usual
        # Only the shortest prompt may be a long one, so that a short one is not held up by it.
        if is_long_prompt and work is not prompts[0]:
            break
        if not (work.rows or model.is_recurrent) and tokens < most:
            work.tokens = work.tokens[: most - tokens]
        has_room = not batch or tokens + len(work.tokens) <= most  # a span with rows is never cut
        fits = has_room and rows + work.rows <= model.ctx.most_rows
        if fits and model.can_share_pass(batch, work):
            batch.append(work)
            tokens, rows = tokens + len(work.tokens), rows + work.rows
    return batch


def _can_be_cut(prompt: Work) -> bool:
    return not prompt.image or prompt.image.is_causal
