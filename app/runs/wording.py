"""The plain words for tokens, rounds and runs, which the window and the exports share."""

import math

from ..chat.parts import Part, PartSpan
from ..protocol.drafters import DRAFTERS
from ..protocol.events import FinishReason, GuessOutcome, ModelInfo, Origin, Round
from ..protocol.stored_request import StoredRequest
from ..system.units import counted, format_bytes, format_duration
from .attachments import ComposedMessage
from .run import Run

MEANINGS: dict[Origin, str] = {
    "accepted": "A guess that the target accepted, since it chose the same token.",
    "corrected": "The target's own token, in place of a rejected guess.",
    "bonus": "The target's own token, added after it accepted every guess.",
    "plain": "The target's own token, in a round without guesses.",
}
OUTCOMES: dict[GuessOutcome, str] = {
    "accepted": "accepted",
    "rejected": "rejected",
    "unchecked": "not checked",
}
CUTS: dict[FinishReason, str] = {
    "length": "cut at the token limit",
    "context": "cut by a full context",
    "cancelled": "stopped",
    "error": "ended by an error",
}
PART_NAMES: dict[Part, str] = {
    "reasoning": "Reasoning",
    "answer": "Answer",
    "tool_calls": "Tool calls",
}
VISIBLE = str.maketrans({" ": "·", "\n": "↵", "\t": "→", "\r": "␍"})

KERNEL_LABELS = {
    "avx2": "AVX2",
    "avxvnni": "AVX-VNNI",
    "avx512vnni": "AVX-512 VNNI",
    "dotprod": "NEON dotprod",
    "i8mm": "NEON i8mm",
}


def drafter_name(drafter: str) -> str:
    """A session from a later release may name a drafter that this one lacks."""
    return DRAFTERS[drafter].label if drafter in DRAFTERS else drafter


def counted_guesses(count: int) -> str:
    return "1 guess" if count == 1 else f"{count:,} guesses"


def beside(others: int) -> str:
    return "beside 1 other reply" if others == 1 else f"beside {others} other replies"


def what_happened(run: Run, number: int) -> str:
    """What the target made of the guesses in the round with this index."""
    count, accepted = len(run.rounds[number].drafted), run.rounds[number].accepted
    if not count:
        return "The target wrote one token by itself."
    if not accepted:
        guess = "the guess" if count == 1 else "the first guess"
        return f"The target rejected {guess}, and wrote its own token instead."
    guesses, then = f"{accepted} of {count} guesses", "corrected the next"
    if accepted == count:
        guesses = {1: "the guess", 2: "both guesses"}.get(count, f"all {count} guesses")
        then = "added a bonus token"
    if run.finished and len(run.tokens) < run.first_token_of(number + 1):
        then = "there the reply ended"
    return f"The target accepted {guesses}, and {then}."


def why_it_stopped(run: Run, number: int) -> str:
    """Why the round with this index had no more guesses than it did."""
    count = len(run.rounds[number].drafted)
    opening = f"Guessing stopped at {count}" if count else "Nothing was guessed"
    return f"{opening}: {_draft_end(run, number)}."


def _draft_end(run: Run, number: int) -> str:
    finished = run.rounds[number]
    another = "another guess" if finished.drafted else "a guess"
    match finished.draft_end:
        case "off":
            return "speculation was off"
        case "first":
            return "the first token comes with reading the prompt"
        case "fixed":
            return "that is the draft length in the settings"
        case "limit":
            return _limit_reached(run, number)
        case "no_guess":
            return f"no drafter had {another} to offer"
    if finished.left_out is None:
        return f"{another} was not expected to save time"
    # A guess is accepted only if all those before it are.
    chance = finished.left_out * math.prod(guess.expected_acceptance for guess in finished.guesses)
    return f"{another} was {chance:.0%} likely to be accepted, too low for the time that it adds"


def _limit_reached(run: Run, number: int) -> str:
    """The record says only "limit", for the context, the token limit and the longest draft."""
    options, count = run.request.options, len(run.rounds[number].drafted)
    length = run.first_token_of(number) + count + 1  # of the reply, had every guess been accepted
    if len(run.started.prompt_tokens) + length >= run.started.engine.target.context:
        return "the context had no room for more"
    # A continued reply records only its latest limit, but nothing else stops these two.
    is_cut = options.draft_tokens is not None or count == 0
    if is_cut or (options.max_tokens and length >= options.max_tokens):
        return "the reply was reaching its token limit"
    return "that is the most that this target checks in one round"


def round_times(finished: Round) -> str:
    line = f"{finished.verify_ms:.0f} ms in the target"
    if finished.drafted or finished.draft_ms >= 1:
        line = f"{finished.draft_ms:.0f} ms guessing, {line}"
    return f"{line}, {beside(finished.shared_with)}" if finished.shared_with else line


def token_lines(run: Run, index: int) -> list[str]:
    token, guess = run.tokens[index], run.guess_for(index)
    finished = run.rounds[token.round]
    lines = [
        f"{token.origin.title()}  {token.label.translate(VISIBLE)}  id {token.id}",
        MEANINGS[token.origin],
    ]
    if guess:
        lines.append(
            f"{DRAFTERS[guess.drafter].meaning if guess.drafter in DRAFTERS else guess.drafter}: "
            f"{guess.label.translate(VISIBLE)}  The drafter gave it {guess.draft_probability:.0%}, "
            f"and the target {guess.target_probability or 0:.0%}."
        )
    elif token.origin == "plain":
        lines.append(why_it_stopped(run, token.round))
    count = len(finished.drafted)
    accepted = f"{finished.accepted} of {counted_guesses(count)} accepted, " if count else ""
    return [*lines, f"Round {token.round + 1}: {accepted}{round_times(finished)}"]


def request_notes(request: StoredRequest, *, with_files: bool = True) -> list[str]:
    """What came with a prompt, beside its text."""
    files = ComposedMessage.of(request).files if with_files else ()
    notes = [f"Attached: {file.name}, {file.extent}" for file in files]
    earlier = len(request.messages) - 1 if request.served else 0
    extras = {
        counted(earlier, "earlier message"): earlier,
        counted(len(request.tools.functions) if request.tools else 0, "tool"): request.tools,
        "a JSON schema": request.json_schema,
        "a prediction": request.prediction,
        "the text after the gap": request.infill,
    }
    if given := [name for name, value in extras.items() if value]:
        notes.append(f"With {', '.join(given)}")
    return notes


def _edit_note(run: Run, editor: str) -> str:
    """Says how much of an edited reply no model wrote. Empty for any other."""
    if not run.prefill:
        return ""
    return f"Start written by {editor}" if run.tokens else f"Written by {editor}"


def run_footer(run: Run, editor: str = "you") -> str:
    """Short enough to share a line with the reply's actions. `run_details` has the rest."""
    speed_up = run.speed_up if run.request.options.speculation != "off" else None
    gain = ""
    if speed_up:
        gain = str(speed_up) if speed_up.is_clear else "no clear speed-up"
    return _joined(_edit_note(run, editor), *_length_and_speed(run), gain, _cut(run))


def run_figures(run: Run) -> str:
    """The figures in one line, for a caption or a log."""
    stats, parts = run.stats, [_edit_note(run, "the user"), *_length_and_speed(run), _cut(run)]
    if stats.acceptance is not None:
        parts += [f"{stats.acceptance:.0%} accepted", f"{stats.tokens_per_pass:.2f} tokens a pass"]
    if run.speed_up and stats.baseline:
        alone = stats.baseline.tokens_per_second
        parts.append(f"{run.speed_up} (target alone: {alone:.1f} tokens/s)")
    return _joined(*parts)


def run_details(run: Run) -> list[str]:
    """What the footer leaves out, a line for each fact."""
    stats, lines = run.stats, []
    if stats.drafted:
        lines.append(
            f"{stats.accepted:,} of {counted_guesses(stats.drafted)} accepted, "
            f"{stats.tokens_per_pass:.2f} tokens a pass"
        )
    if run.speed_up and stats.baseline:
        lines.append(f"The target alone: {stats.baseline.tokens_per_second:.1f} tokens/s")
    if run.rounds:
        lines.append(f"The first token came after {prompt_time(run)}")
    lines += part_lines(run)
    if run.started.exact and stats.drafted and not run.rerun:  # a rerun shows it directly
        lines.append("Same text as the target alone")
    if run.finish_reason == "stop":
        lines.append("Ended at a stop string")
    return lines


def prompt_time(run: Run) -> str:
    encoder = f" ({run.encoder_ms / 1000:.1f} s in the image encoder)" if run.encoder_ms else ""
    return f"{run.stats.prompt_ms / 1000:.1f} s{encoder}"


def _length_and_speed(run: Run) -> list[str]:
    if run.prefill and not run.tokens:
        return []
    parts = [counted(len(run.tokens), "token")]
    if speed := run.stats.tokens_per_second:
        shared = f" {beside(run.shared_with)}" if run.shared_with else ""
        parts.append(f"{speed:.1f} tokens/s{shared}")
    return parts


def _cut(run: Run) -> str:
    is_only_edited = run.prefill and not run.tokens and run.finish_reason != "error"
    return "" if is_only_edited else CUTS.get(run.finish_reason, "")


def _joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def reasoning_title(run: Run, span: PartSpan) -> str:
    def written_ms(token: int) -> float:
        return run.rounds[run.tokens[token].round].end_ms if token >= 0 else 0.0

    first, last = run.token_at(span.start), run.token_at(span.end - 1)
    seconds = (written_ms(last) - written_ms(first - 1)) / 1000
    # Reasoning that the user wrote took the model no time.
    return f"Reasoned for {format_duration(max(0.1, seconds))}" if last >= 0 else "Reasoning"


def part_lines(run: Run) -> list[str]:
    """A line of figures for each part that the model wrote. Empty without reasoning."""
    lines = []
    for part, stats in run.part_stats().items():
        facts = [counted(stats.tokens, "token")]
        if stats.tokens_per_second:
            facts.append(f"{stats.tokens_per_second:.1f} tokens/s")
        if stats.acceptance is not None:
            facts.append(f"{stats.acceptance:.0%} accepted")
        if stats.tokens:
            lines.append(f"{PART_NAMES[part]}: {_joined(*facts)}")
    return lines


def kernels_name(kernels: str) -> str:
    return f"{KERNEL_LABELS.get(kernels, kernels)} kernels"


def setup_facts(run: Run) -> dict[str, str]:
    """The models, settings, build and hardware behind a run."""
    engine, options = run.started.engine, run.request.options
    build, hardware, sampling = engine.build, engine.hardware, options.sampling
    length = "auto" if options.draft_tokens is None else options.draft_tokens
    settings = [f"{name} {getattr(sampling, name)}" for name in sampling.__struct_fields__]
    settings += [f"speculation {options.speculation}", f"draft_tokens {length}"]
    if options.max_tokens:
        settings.append(f"max_tokens {options.max_tokens}")
    if options.reasoning != "auto":
        settings.append(f"reasoning {options.reasoning}")
    settings += [f"stop {stop!r}" for stop in options.stop]
    settings += [name for name, on in (("exact", run.started.exact), ("raw", options.raw)) if on]
    projector = f" with {engine.projector}" if engine.projector and run.has_images else ""
    return {
        "target": _model(engine.target) + projector,
        "draft": _model(engine.draft) if engine.draft else "none",
        "settings": ", ".join(settings),
        "build": f"Draftscope {build.draftscope}, llama-cpp-python {build.llama_cpp_python}, "
        f"{kernels_name(build.kernels_used)}",
        "hardware": f"{hardware.processor}, {counted(hardware.usable_cores, 'core')}, "
        f"{format_bytes(hardware.memory_bytes)}, {hardware.system}",
    }


def _model(model: ModelInfo) -> str:
    facts = [f"context {model.context}", counted(model.threads, "thread")]
    if model.cache_type:
        facts.append(f"{model.cache_type} cache")
    if model.window_cache:
        facts.append("window-sized cache")
    if model.gpu_layers:
        facts.append(f"{counted(model.gpu_layers, 'layer')} on {' and '.join(model.devices)}")
    if model.cpu_experts:
        facts.append(f"experts of {counted(model.cpu_experts, 'layer')} on the CPU")
    if model.mapped:
        facts.append("mapped from its file")
    return f"{model.file} ({', '.join(facts)})"
