"""What a request adds to plain sampling: a grammar, biases, a prediction, and their drafters."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from ..chat.dialect import Dialect
from ..chat.prompt import RenderedPrompt
from ..chat.tokenizer import MOST_CHARACTERS_PER_TOKEN
from ..decoding.constraint import Constraint, ConstraintCursor
from ..decoding.drafters.base import Drafter
from ..decoding.drafters.forced import ForcedDrafter
from ..decoding.drafters.prediction import PredictionDrafter
from ..decoding.interfaces import Logits
from ..decoding.sampling import Bias, Sampler, biased
from ..llama.tokenizer import Tokenizer
from ..protocol.errors import PromptError
from ..protocol.requests import Biases, Request

if TYPE_CHECKING:
    from ..chat.guidance import Guide

BAN = -1e4  # finite, for where a grammar allows nothing else


class RequestSampling(NamedTuple):
    sampler: Sampler
    drafters: list[Drafter]
    notices: list[str]


class LogitsProcessors:
    """Builds each request's sampler, with its grammar mask and its logit biases."""

    def __init__(self, tokenizer: Tokenizer, context: int) -> None:
        self._tokenizer, self._context = tokenizer, context
        self._guides: dict[Dialect, Guide] = {}

    def for_request(
        self, request: Request, prompt: RenderedPrompt, constraint: Constraint | None
    ) -> RequestSampling:
        drafters: list[Drafter] = []
        notices: list[str] = []
        start, dialect = len(prompt.tokens), prompt.dialect
        if has_grammar := bool(request.json_schema or request.callable_tools):
            constraint = self._guide(dialect).constraint(request, prompt.text, notices)
        cursor = ConstraintCursor(constraint, start) if constraint else None
        if cursor and has_grammar:
            drafters.append(ForcedDrafter(cursor))
        if request.prediction:
            # No reply is longer than the context, and each guess costs time for every token here.
            text = request.prediction[: MOST_CHARACTERS_PER_TOKEN * self._context]
            try:
                drafters.append(PredictionDrafter(dialect.encode(text)[: 2 * self._context], start))
            except PromptError as error:
                notices.append(f"The prediction was left out. {error}")
        bias = self._bias(request.biases, start, dialect) if request.biases else None
        return RequestSampling(Sampler(request.options.sampling, cursor, bias), drafters, notices)

    def _guide(self, dialect: Dialect) -> "Guide":
        from ..chat.guidance import Guide  # slow to import, and most runs have no grammar

        if dialect not in self._guides:
            self._guides[dialect] = Guide(self._tokenizer, dialect)
        return self._guides[dialect]

    def _bias(self, biases: Biases, start: int, dialect: Dialect) -> Bias:
        size = self._tokenizer.size
        if not all(0 <= token < size for token in biases.logit_bias):
            raise PromptError(f"The token ids in logit_bias must be from 0 to {size - 1}.")
        if biases.ignore_end:
            biases = replace(
                biases, logit_bias=biases.logit_bias | dict.fromkeys(dialect.ends, BAN)
            )

        def bias(logits: Logits, history: Sequence[int], draft: Sequence[int]) -> Logits:
            return biased(logits, [*history[start:], *draft], biases)

        return bias
