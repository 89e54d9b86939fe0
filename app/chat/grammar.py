"""Writes the Lark grammar that constrains a reply to a JSON schema, or to calls of its tools.

Markers and headers are plain text here, since `Dialect` gives their control tokens a spelling.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..protocol.errors import PromptError
from ..protocol.markers import Markers
from ..protocol.requests import Tools
from .families import answer_channel, candidate_markers, hermes
from .family import CallSyntax
from .parts import opened_by, prompt_ending
from .phrase import GAP, Phrase
from .schema.answer_grammar import AnswerGrammar
from .schema.budget import SchemaTooLarge, StepBudget
from .schema.flattening import Schema, Unenforced
from .schema.lark import LarkRules, either, literal
from .schema.policies import MAX_STEPS_PER_TOOL, read_answer_schema, read_tool_schema
from .schema.types import ANY_OBJECT
from .tool_calls import allows_several, callable_functions

MAX_STEPS_FOR_ANSWER, MAX_STEPS_FOR_ALL_TOOLS = 20_000, 25_000
UNLIMITED = 10**9

# How much of the tools' schemas is enforced. The next is tried whenever llguidance gives up.
Checks = Literal["all", "all but strings", "syntax"]


class ReasoningStart(NamedTuple):
    """Where the prompt leaves the reasoning."""

    markers: Markers | None
    state: Literal["not begun", "open", "closed"]

    @classmethod
    def after(cls, prompt: str, own_markers: Markers | None) -> "ReasoningStart":
        if opened := opened_by(prompt, candidate_markers(own_markers)):
            return cls(opened, "open")
        is_closed = own_markers and prompt_ending(prompt).endswith(own_markers.close)
        return cls(own_markers, "closed" if is_closed else "not begun")


class ReplyGrammar(NamedTuple):
    source: str
    unenforced: dict[str, list[Unenforced]]  # by the tool's name
    delegated: dict[str, Unenforced]  # as `AnswerGrammar` has them


def reply_grammar(
    schema: Schema | None,
    tools: Tools | None,
    syntax: CallSyntax,
    reasoning: ReasoningStart,
    checks: Checks = "all",
) -> ReplyGrammar:
    """Free reasoning, then an answer or tool calls."""
    rules = LarkRules(StepBudget(MAX_STEPS_FOR_ANSWER))
    answers = AnswerGrammar(rules)
    answer = "" if schema is None else _json_answer(answers, schema, reasoning.markers)
    if not tools:
        start = _after_reasoning(rules, reasoning, answer)
        return ReplyGrammar(rules.source(start), {}, answers.delegated)
    calls = CallGrammar(rules, tools, syntax, checks)
    if tools.choice == "auto" and not answer:
        start = _free_reply(rules, reasoning, calls)
    else:
        start = _forced_reply(rules, reasoning, calls, answer if tools.choice == "auto" else "")
    return ReplyGrammar(rules.source(start), calls.unenforced, answers.delegated)


def _json_answer(answers: AnswerGrammar, schema: Schema, markers: Markers | None) -> str:
    try:
        value = answers.value(read_answer_schema(schema, answers.rules.budget).types)
        answers.finish()
    except (SchemaTooLarge, RecursionError):  # comparing two values of an `enum` recurses
        raise PromptError(
            "The JSON schema is too large to enforce. Give it fewer properties, listed values or "
            "combinations of anyOf."
        ) from None
    if markers and markers.body:
        header = markers.answer + answer_channel(markers) + markers.body
        return f"SPACE? {literal(header)} {value}"
    header = f"({literal(markers.answer)} SPACE?)?" if markers and markers.answer else ""
    return f"{header} {value}"


def _after_reasoning(rules: LarkRules, reasoning: ReasoningStart, answer: str) -> str:
    """Any text up to the closing marker. It is optional, unless the prompt has opened it."""
    markers = reasoning.markers
    if not markers or reasoning.state == "closed":
        return answer
    rest = f"{rules.text_until(literal(markers.close))} SPACE? {literal(markers.lead)}"
    if reasoning.state == "open":
        return f"{rest} {answer}"
    return f"({rules.lazy(f'SPACE? {literal(markers.open + markers.body)}')} {rest})? {answer}"


def _free_reply(rules: LarkRules, reasoning: ReasoningStart, calls: "CallGrammar") -> str:
    """Any text is allowed, and the reply may end anywhere but within a call."""
    answer = calls.among_text()
    if reasoning.state == "closed":
        return answer
    # The parser knows <think> in any model's reply, so a call drafted there is not the last.
    markers = reasoning.markers or hermes.MARKERS
    rest = f"{calls.drafts()} (TEXT | {rules.text_until(literal(markers.close))} {answer})"
    if reasoning.state == "open":
        return rest
    opening = rules.lazy(rf"/\s*/ {literal(markers.open + markers.body)}")
    return f"{opening} {rest} | {answer}"


def _forced_reply(
    rules: LarkRules, reasoning: ReasoningStart, calls: "CallGrammar", json_answer: str
) -> str:
    """The reply must have a call, or else `json_answer` if that is given."""
    answer = rules.rule(calls.or_answer(json_answer) if json_answer else calls.required())
    markers = reasoning.markers
    if not markers or reasoning.state == "closed":
        return f"GAP? {answer}"
    closed = (
        f"{rules.text_until(literal(markers.close))} GAP? {literal(markers.lead)} GAP? {answer}"
    )
    rest = f"{calls.drafts()} {either([closed, *calls.ending_the_reasoning()])}"
    if reasoning.state == "open":
        return rest
    return f"GAP? ({literal(markers.open + markers.body)} {rest} | {answer})"


class CallGrammar:
    """The rules for a request's calls.

    In free text an opening commits the model to nothing. Only a whole header does, with its name,
    since a lazy lexeme that matches cuts off the text that competed with it.
    """

    def __init__(self, rules: LarkRules, tools: Tools, syntax: CallSyntax, checks: Checks) -> None:
        self._rules, self._syntax = rules, syntax
        self._allows_several = allows_several(syntax, tools)
        self.unenforced: dict[str, list[Unenforced]] = {}
        self._bodies = self._write_bodies(tools, checks)
        header_end = rules.terminal(syntax.header_end.terminal)
        gap = "GAP?" if syntax.before_name else ""
        self._call = rules.rule(  # from the end of the opening on
            either(
                f"{rules.lazy(f'{gap} {literal(name)} {header_end}')} {body}"
                for name, body in self._bodies.items()
            )
        )
        self._text_and_opening = rules.text_until(syntax.opening.terminal)
        self._end = self._lexeme(syntax.end)
        # A further call's opening may be followed by a name that was not offered, and so by text.
        self._next = self._lexeme(syntax.next_call)
        self._run = f"{self._call} {self._end}"
        if self._next:
            self._run = (
                f"{self._call} ({self._next} {self._call})* {either([self._end, self._next])}"
            )

    def among_text(self) -> str:
        if self._syntax.only_at_start:
            opening = self._rules.lazy(rf"/\s*/ {self._syntax.opening.terminal}")
            return f"({opening} {self._call} {self._end} | {opening}? TEXT)"
        if self._allows_several:
            return f"{self.drafts()} {self._or_result('TEXT', self._text_and_opening)}"
        return (
            f"({self._text_and_opening}+ {self._call} {self._end} | {self._text_and_opening}* TEXT)"
        )

    def drafts(self) -> str:
        """Any number of calls, each after any text."""
        if self._syntax.only_at_start:
            return ""
        return self._rules.rule(f"{self._text_and_opening} ({self._run})?") + "*"

    def ending_the_reasoning(self) -> list[str]:
        """A last call within the reasoning, if the syntax allows one."""
        if self._syntax.only_at_start:
            return []
        further = f"({self._next} {self._call})*" if self._next else ""
        return [f"{self._text_and_opening} {self._call} {further} {self._end} GAP?"]

    def required(self) -> str:
        opening = self._lexeme(self._syntax.before_forced + self._syntax.opening)
        if self._allows_several:
            return self._or_result(f"{opening} {self._run} {self.among_text()}", opening)
        return f"{opening} {self._call} {self._end}"

    def or_answer(self, json_answer: str) -> str:
        """Calls with no text around them, or the answer."""
        syntax = self._syntax
        if syntax.only_at_start:
            return f"{self._call_in_json_lexemes()} {self._end} | {json_answer}"
        further = ""
        if self._allows_several:
            reopening = self._lexeme(Phrase(GAP) + syntax.opening)
            further = f"(({self._next} | {self._end} {reopening}) {self._call})*"
        opening = self._lexeme(syntax.before_forced + syntax.opening)
        return f"{opening} {self._call} {further} {self._end} | {json_answer}"

    def _or_result(self, otherwise: str, opening: str) -> str:
        """Adds the way to end with calls and the opening of a result, which cuts off all text."""
        if not self._syntax.result:
            return otherwise
        return f"({otherwise} | {opening} {self._run} {self._lexeme(self._syntax.result)})"

    def _call_in_json_lexemes(self) -> str:
        """A call whose header is JSON, in a JSON answer's lexemes, so neither hides the other."""

        def pieces(spellings: Iterable[str]) -> str:
            split = (spelling.split(GAP) for spelling in spellings)
            return self._rules.rule(either(" GAP? ".join(map(literal, texts)) for texts in split))

        syntax, quote = self._syntax, '"'  # a name's quotes belong to its lexeme
        before = pieces(text.removesuffix(quote) for text in syntax.opening.spellings)
        after = pieces(text.removeprefix(quote) for text in syntax.header_end.spellings)
        calls = (
            f"{literal(quote + name + quote)} {after} {body}" for name, body in self._bodies.items()
        )
        return f"{before} {either(calls)}"

    def _lexeme(self, phrase: Phrase) -> str:
        return self._rules.lazy(phrase.terminal) if phrase else ""

    def _write_bodies(self, tools: Tools, checks: Checks) -> dict[str, str]:
        """For each tool, its call from the end of the header on.

        A tool that is too large, or that comes after the budget is spent, takes any arguments.
        """
        rules, syntax, functions = self._rules, self._syntax, callable_functions(tools)
        rules.budget = StepBudget(UNLIMITED)
        values = syntax.arguments.grammar(rules, checks_strings=checks == "all")
        before, close = self._lexeme(syntax.before_arguments), self._lexeme(syntax.close)
        unchecked = rules.rule(f"{before} {values.arguments([ANY_OBJECT])} {close}")
        values.finish()
        bodies = dict.fromkeys(functions, unchecked)
        steps_left = MAX_STEPS_FOR_ALL_TOOLS
        for name, function in functions.items() if checks != "syntax" else ():
            self.unenforced[name] = [Unenforced("parameters", "#", "is too large")]
            if steps_left <= 0:
                self.unenforced[name] = [
                    Unenforced("parameters", "#", "comes after too many others")
                ]
                continue
            schema = read_tool_schema(function)
            rules.budget, values.unenforced = StepBudget(MAX_STEPS_PER_TOOL), []
            try:
                body = rules.rule(f"{before} {values.arguments(schema.shapes)} {close}")
                values.finish()
            except SchemaTooLarge:
                values.discard()
            else:
                bodies[name] = body
                self.unenforced[name] = list(dict.fromkeys(schema.unenforced + values.unenforced))
            steps_left -= schema.steps + rules.budget.spent
        rules.budget = StepBudget(UNLIMITED)
        return bodies
