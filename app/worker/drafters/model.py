"""A draft model: with the target's ids, with mapped ones, or through text."""

from contextlib import closing

import numpy as np

from ...decoding.drafters.base import Drafter
from ...decoding.drafters.model import ModelDrafter
from ...decoding.drafters.translated import TranslatedDrafter, TranslationRates
from ...decoding.probe import time_draft
from ...decoding.sampling import largest
from ...gguf.pairing import Vocabulary, id_map, judge
from ...llama.heads import Head
from ...llama.sequence import ModelSequence
from ..calibrator import probe_text
from ..pair import LoadedPair
from ..sequences import MakeDrafter, RunSequences

STAGING_SHARE = 0.25  # guessed: about a third of staged tokens come true, and each saves a step


def build(pair: LoadedPair) -> MakeDrafter | None:
    draft, target = pair.draft, pair.target
    if draft is None or isinstance(draft, Head):
        return None
    with closing(ModelSequence(draft)) as sequence:
        # This raises for NaN, which would go unseen in a draft that the controller never asks.
        largest(sequence.evaluate(probe_text(draft)[:2], 1)[0], 1)
        costs = time_draft(sequence, probe_text(draft))
    ours, theirs = (Vocabulary.of(model.weights.file.header) for model in (target, draft))
    verdict, rates = judge(ours, theirs).verdict, TranslationRates()
    draft_ids = np.array(id_map(ours, theirs)) if verdict == "mapped" else None
    # Staged tokens must be cheap to read and to roll back.
    is_cheap = costs.token_prefill_ms < STAGING_SHARE * costs.step_ms and not draft.is_recurrent

    def make(run: RunSequences) -> Drafter:
        sequence = ModelSequence(draft)
        stage = run.lookup.continuation if is_cheap and verdict != "translated" else None
        drafter = ModelDrafter(
            sequence,
            costs,
            draft_ids,
            run.clock,
            stage=stage,
            find_prefix=run.prefix_finder(sequence),
        )
        if verdict == "translated":
            return TranslatedDrafter(drafter, target.tokenizer, draft.tokenizer, rates)
        return drafter

    return make
