"""The self-test's checks and timings, each on an engine that has its model loaded."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ...protocol.events import RoundFinished, Token
from ...protocol.pipe import ExactSizes, FindExactSizes, PassTimes, TimePasses, Traced, TraceLogits
from ...protocol.requests import Message, Request
from ...protocol.settings import Options, Sampling
from .engines import TimedEngine
from .generated import FIRST_WORD, miscounts
from .results import LogitsCheck, LoopTiming, ModelTiming
from .shapes import Shape

PASS_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 32)
THREAD_PASS_SIZES = (1, 8)  # one waits for memory, and the other for arithmetic
PROMPT_TOKENS = 512
PASSES_SHARE, REPLY_SHARE = 0.2, 0.05  # of an engine's time
FEWEST_TOKENS, MOST_TOKENS = 12, 256  # of a reply
WORST_LOGIT_SHARE = 0.1  # rounding puts the worst of a vocabulary at about five times the RMS
PROMPT = tuple(range(FIRST_WORD, FIRST_WORD + 16))

Rows = NDArray[np.float32]


def traced_logits(engine: TimedEngine, shape: Shape, *, with_rollback: bool) -> Rows:
    traced = engine.ask(TraceLogits(with_rollback), Traced)
    return np.frombuffer(traced.logits, np.float32).reshape(-1, shape.vocabulary)


def logits_error(rows: Rows, reference: Rows) -> float:
    """The largest RMS difference of a row, as a share of that row's standard deviation.

    A few wrong logits would vanish in an RMS, so the worst one counts too, at a share.
    """
    with np.errstate(all="ignore"):
        differences = np.abs(rows - reference) / reference.std(axis=1, keepdims=True)
        rms = np.sqrt(np.mean(differences**2, axis=1))
    return float(np.maximum(rms.max(), WORST_LOGIT_SHARE * differences.max()))


def check_logits(engine: TimedEngine, shape: Shape, reference: Rows) -> LogitsCheck:
    error = logits_error(traced_logits(engine, shape, with_rollback=True), reference)
    exact = engine.ask(FindExactSizes(), ExactSizes)
    return LogitsCheck(
        shape=shape.name,
        error=round(error, 4) if np.isfinite(error) else None,
        exact_sizes=exact.sizes,
        batch_invariant=exact.batch_invariant,
    )


def time_model(engine: TimedEngine, shape: Shape) -> ModelTiming:
    job = TimePasses(PASS_SIZES, PASSES_SHARE * engine.left_ms, PROMPT_TOKENS)
    times = engine.ask(job, PassTimes)
    return ModelTiming(
        shape=shape.name,
        pass_ms=times.pass_ms,
        settling_ms=times.settling_ms,
        prompt_tokens=times.prompt_tokens,
        prompt_tokens_per_second=round(1000 * times.prompt_tokens / times.prompt_ms, 1),
    )


def time_threads(engine: TimedEngine, threads: int) -> dict[int, float]:
    job = TimePasses(THREAD_PASS_SIZES, engine.left_ms, threads=threads)
    return engine.ask(job, PassTimes).pass_ms


def time_loop(engine: TimedEngine, shape: Shape, single_ms: float) -> LoopTiming:
    """With the automatic draft length, and then with a fixed one, which guesses at any price."""
    count = int(np.clip(REPLY_SHARE * engine.left_ms / single_ms, FEWEST_TOKENS, MOST_TOKENS // 2))
    plain, plain_speed = _reply(engine, Options(max_tokens=count, speculation="off"))
    drafted, speed = _reply(engine, Options(max_tokens=2 * count, speculation="model"))
    fixed, _ = _reply(
        engine, Options(max_tokens=FEWEST_TOKENS, speculation="model", draft_tokens=4)
    )
    is_wrong_after = miscounts(shape.vocabulary)
    checked = [token for token in (*drafted, *fixed) if token.origin in ("accepted", "corrected")]
    is_judged_right = all(
        (token.origin == "corrected") == is_wrong_after[token.id - 1] for token in checked
    )
    is_counted_right = all(
        [token.id - PROMPT[-1] for token in reply] == list(range(1, length + 1))
        for reply, length in ((plain, count), (drafted, 2 * count), (fixed, FEWEST_TOKENS))
    )
    return LoopTiming(
        plain_tokens_per_second=plain_speed,
        tokens_per_second=speed,
        checked_guesses=len(checked),
        accepted_guesses=sum(token.origin == "accepted" for token in checked),
        is_right=bool(checked) and is_judged_right and is_counted_right,
    )


def _reply(engine: TimedEngine, options: Options) -> tuple[list[Token], float]:
    """Its tokens, and the speed of its later half: in the first, the controller meets the draft."""
    request = Request(
        messages=(Message("user", ""),),
        prompt_tokens=PROMPT,
        options=replace(options, raw=True, exact=False, sampling=Sampling(temperature=0)),
        reuse_cache=False,
        is_trial=True,
    )
    rounds = [event for event in engine.run(request) if isinstance(event, RoundFinished)]
    tokens = [token for event in rounds for token in event.tokens]
    return tokens, later_speed([(len(event.tokens), event.round.end_ms) for event in rounds])


def later_speed(rounds: Sequence[tuple[int, float]]) -> float:
    """Tokens a second in the later half of the rounds, each of which is its tokens and its end."""
    if len(rounds) < 2:
        return 0.0
    (_, start_ms), *later = rounds[(len(rounds) - 1) // 2 :]
    return round(1000 * sum(tokens for tokens, _ in later) / (later[-1][1] - start_ms), 1)
