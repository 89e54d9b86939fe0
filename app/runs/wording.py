"""The plain words for tokens, rounds and runs, which the window and the exports share."""

from ..chat.parts import Part
from ..protocol.drafters import DRAFTERS
from ..protocol.events import DraftEnd, FinishReason, GuessOutcome, ModelInfo, Origin, Round
from ..protocol.stored_request import StoredRequest
from ..system.units import counted, format_bytes
from .attachments import ComposedMessage
from .run import Run

MARKS: dict[Origin | GuessOutcome, str] = {
    "accepted": "✓",
    "corrected": "◆",
    "bonus": "+",
    "plain": "",
    "rejected": "✗",
    "unchecked": "·",
}
MEANINGS: dict[Origin, str] = {
    "accepted": "Guessed, and kept by the target.",
    "corrected": "The target's token, in place of a wrong guess.",
    "bonus": "The target's token after a wholly kept draft.",
    "plain": "The target's token. No guess was checked.",
}
ENDINGS: dict[FinishReason, str] = {
    "end": "",
    "length": "reached the token limit",
    "stop": "reached a stop string",
    "context": "the context is full",
    "cancelled": "stopped",
    "error": "ended by an error",
}
DRAFT_ENDS: dict[DraftEnd, str] = {
    "off": "speculation was off",
    "first": "the first token always comes alone",
    "fixed": "the draft length is fixed",
    "limit": "that is the longest draft allowed here",
    "no_guess": "no drafter had a further guess",
    "not_worth_it": "a further guess would cost more than it saves",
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


def origin_name(origin: Origin) -> str:
    return f"{MARKS[origin]} {origin.title()}".strip()


def why_it_stopped(finished: Round) -> str:
    reason = DRAFT_ENDS[finished.draft_end]
    if finished.left_out is not None:
        reason = f"the next guess, {finished.left_out:.0%} likely, would not pay for its checking"
    count = len(finished.drafted)
    return f"{f'Stopped at {count}' if count else 'No draft'}: {reason}."


def beside(others: int) -> str:
    return "beside 1 other reply" if others == 1 else f"beside {others} other replies"


def round_line(finished: Round) -> str:
    kept = f"{finished.accepted} of {len(finished.drafted)} kept · " if finished.drafted else ""
    line = f"{kept}draft {finished.draft_ms:.0f} ms · target {finished.verify_ms:.0f} ms"
    return f"{line} · {beside(finished.shared_with)}" if finished.shared_with else line


def token_lines(run: Run, index: int) -> list[str]:
    token, guess = run.tokens[index], run.guess_for(index)
    lines = [
        f"{origin_name(token.origin)}  {token.label.translate(VISIBLE)}  id {token.id}",
        MEANINGS[token.origin],
    ]
    if guess:
        lines.append(
            f"{DRAFTERS[guess.drafter].meaning if guess.drafter in DRAFTERS else guess.drafter}: "
            f"{guess.label.translate(VISIBLE)}, {guess.draft_probability:.0%} by its own "
            f"reckoning and {guess.target_probability or 0:.0%} by the target's."
        )
    elif token.origin == "plain":
        lines.append(why_it_stopped(run.rounds[token.round]))
    return [*lines, f"Round {token.round + 1}: {round_line(run.rounds[token.round])}"]


def request_notes(request: StoredRequest) -> list[str]:
    """What came with a prompt, beside its text."""
    files = ComposedMessage.of(request).files
    notes = [f"Attached: {file.name}, {counted(file.line_count, 'line')}" for file in files]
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


def run_footer(run: Run) -> str:
    stats = run.stats
    parts = [counted(stats.tokens, "token")]
    if stats.tokens_per_second:
        speed = f"{stats.tokens_per_second:.1f} tokens/s"
        parts.append(f"{speed} {beside(run.shared_with)}" if run.shared_with else speed)
    if run.started.exact:
        parts.append("exact")
    parts.append(ENDINGS[run.finish_reason])
    return " · ".join(filter(None, parts))


def run_figures(run: Run) -> str:
    stats, parts = run.stats, [run_footer(run)]
    if stats.acceptance is not None:
        parts += [f"{stats.acceptance:.0%} accepted", f"{stats.tokens_per_pass:.2f} tokens a pass"]
    if run.speed_up and stats.baseline:
        alone = stats.baseline.tokens_per_second
        parts.append(f"{run.speed_up} (target alone: {alone:.1f} tokens/s)")
    return " · ".join(parts)


def part_lines(run: Run) -> list[str]:
    """A line of figures for each part. Empty for a reply without reasoning."""
    lines = []
    for part, stats in run.part_stats().items():
        facts = [counted(stats.tokens, "token")]
        if stats.tokens_per_second:
            facts.append(f"{stats.tokens_per_second:.1f} tokens/s")
        if stats.acceptance is not None:
            facts.append(f"{stats.acceptance:.0%} accepted")
        lines.append(f"{PART_NAMES[part]}: {' · '.join(facts)}")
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
    return {
        "target": _model(engine.target),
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
