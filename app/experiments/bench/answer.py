"""A benchmark's answer in a sentence: which set-up is fastest, and whether that is sure."""

from collections import Counter
from collections.abc import Iterable
from itertools import permutations
from typing import Literal, NamedTuple

from ...system.units import counted
from ..configuration import ALONE, LOOKUP_MEANING
from ..intervals import Ratio, RunningRatio
from .measurement import Benchmark, Trial
from .summary import EVERYTHING, speed_up_sums

AnswerKind = Literal["untimed", "too few", "slower", "no clear gain", "tie", "winner"]
UNTIMED = "No reply was long enough to time. Raise the token limit, or use other prompts."


class BenchAnswer(NamedTuple):
    kind: AnswerKind
    sentence: str
    detail: str  # what it rests on, and where it does not hold
    leader: str | None = None  # a contender's name


class AnswerSums:
    """Running sums, so that adding a trial takes constant time."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark, self._titles = benchmark, benchmark.titles
        self._names = [name for name in benchmark.contenders if name != ALONE]
        self._speed_ups = speed_up_sums(self._names)
        self._leads = {pair: RunningRatio() for pair in permutations(self._names, 2)}
        self._trials_by_prompt: Counter[int] = Counter()

    def add(self, trials: Iterable[Trial]) -> BenchAnswer | None:
        """None until there is a trial, and where only the target alone runs."""
        for trial in trials:
            self._trials_by_prompt[trial.prompt] += 1
            self._speed_ups.add([trial])
            for (name, other), lead in self._leads.items():
                lead.add(trial.speed_ratio(name, other))
        if not (self._trials_by_prompt and self._names):
            return None
        means = {name: self._speed_ups.mean(EVERYTHING, name) for name in self._names}
        timed = {name: mean for name, mean in means.items() if mean}
        if not timed:
            return BenchAnswer("untimed", UNTIMED, "")
        # A sure gain goes before a larger one that may be noise.
        leader = max(timed, key=lambda name: (timed[name].is_surely_above_one, timed[name].mean))
        kind, sentence = self._verdict(leader, timed)
        return BenchAnswer(kind, sentence, self._detail(leader), leader)

    def _verdict(self, leader: str, speed_ups: dict[str, Ratio]) -> tuple[AnswerKind, str]:
        title, gain = self._titles[leader], speed_ups[leader]
        speed = f"{gain.mean:.2f}× the speed of the target alone"
        if gain.low is None:
            return "too few", f"Too few trials to be sure: so far {title} runs at {speed}."
        speed += f" (95% interval {gain.low:.2f}–{gain.high:.2f})"
        subject = f"the best, {title}," if len(speed_ups) > 1 else title
        if all(ratio.is_surely_below_one for ratio in speed_ups.values()):
            return "slower", f"The target alone is fastest: {subject} runs at {speed}."
        if not gain.is_surely_above_one:
            return "no clear gain", f"No clear gain: {subject} runs at {speed}."
        rivals = [name for name in speed_ups if name != leader and not self._beats(leader, name)]
        if rivals:
            rival = max(rivals, key=lambda name: speed_ups[name].mean)
            others = f" and {counted(len(rivals) - 1, 'other')}" if len(rivals) > 1 else ""
            second = f"{self._titles[rival]} at {speed_ups[rival].mean:.2f}×{others}"
            return "tie", f"Too close to call: {title} runs at {speed}, and {second}."
        opening = "Fastest" if len(speed_ups) > 1 else "A clear gain"
        return "winner", f"{opening}: {title}, at {speed}."

    def _beats(self, name: str, other: str) -> bool:
        """By their paired trials. Two overlapping intervals can still hide a sure lead."""
        lead = self._leads[name, other].result()
        return lead is not None and lead.is_surely_above_one

    def _detail(self, leader: str) -> str:
        trials, prompts = self._trials_by_prompt.total(), len(self._trials_by_prompt)
        sentences = [f"From {counted(trials, 'trial')} of {counted(prompts, 'prompt')}."]
        by_category = self._speed_ups.by_category(leader)
        if len(by_category) > 1:
            ranked = sorted(by_category.items(), key=lambda item: item[1].mean)
            (worst, loss), (best, gain) = ranked[0], ranked[-1]
            subject = "The leader" if len(self._names) > 1 else "It"
            if gain.is_surely_above_one:
                sentences.append(f"{subject} gained most on {best} ({gain.mean:.2f}×).")
            if loss.is_surely_below_one:
                sentences.append(f"{subject} was slower on {worst} ({loss.mean:.2f}×).")
        if self._benchmark.contenders[leader].speculation == "lookup":
            sentences.append(LOOKUP_MEANING)
        return " ".join(sentences)
