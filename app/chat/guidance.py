"""A request's schema and tools as a mask on each next token, through llguidance."""

import json
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, get_args

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from ..protocol.errors import PromptError
from ..protocol.requests import Request, Tools
from ..system.stacks import on_stack_of
from .dialect import Dialect
from .grammar import Checks, ReasoningStart, ReplyGrammar, reply_grammar
from .schema.flattening import Schema
from .schema.policies import refuse
from .tokenizer import ChatTokenizer

SPECIAL = b"\xff"  # llguidance's prefix for a token that no text matches
CACHED_GRAMMARS = 8  # an agent, its sub-agents and its side requests each have their own tools
MAX_NOTICES, MAX_KEYWORDS_PER_NOTICE = 5, 3
# An object has an Earley item or two for each key that may come next.
LIMITS = LLParserLimits(max_items_in_row=50_000, step_max_items=200_000, verbose_errors=False)
COMPILER_STACK_BYTES = 64 * 2**20  # a quarter of this holds the deepest that the budget allows
LOOSENED: dict[Checks, str] = {
    "all but strings": "The tools' patterns and string lengths go unchecked ({}).",
    "syntax": "The tools' arguments go unchecked ({}).",
}


class CompiledGrammar(NamedTuple):
    matcher: LLMatcher  # only ever copied
    notices: list[str]


class Guide:
    """Compiles requests' constraints for one model. Building its token trie takes up to 1 s.

    It is also the tokenizer that llguidance's `TokenizerWrapper` expects, which fixes the names
    `tokens`, `bos_token_id`, `eos_token_id`, `special_token_ids` and `__call__`.
    """

    bos_token_id = None
    special_token_ids = ()

    def __init__(self, tokenizer: ChatTokenizer, dialect: Dialect) -> None:
        self._dialect, self.ends = dialect, dialect.ends
        if not self.ends:
            raise PromptError("This model has no end token, so it cannot follow a schema.")
        self.eos_token_id, ends = self.ends[0], set(self.ends)
        self.tokens: list[bytes] = []
        for token in range(tokenizer.size):
            piece = b"" if token in ends else dialect.piece(token)
            self.tokens.append(piece or SPECIAL + tokenizer.spelling(token))
        self._byte_tokens = {
            piece[0]: token for token, piece in enumerate(self.tokens) if len(piece) == 1
        }
        self.trie = LLTokenizer(TokenizerWrapper(self), eos_token=self.ends)
        self._cache: OrderedDict[object, CompiledGrammar] = OrderedDict()  # the last used is last

    def __call__(self, text: str) -> list[int]:
        """Tokenises forced text: as the model would, or byte by byte if that would alter it."""
        data = text.encode()
        try:
            tokens = self._dialect.encode(text)
        except PromptError:
            tokens = []
        if b"".join(self.tokens[token] for token in tokens) == data:
            return tokens
        return [self._byte_tokens[byte] for byte in data if byte in self._byte_tokens]

    def constraint(self, request: Request, prompt: str, notices: list[str]) -> "GrammarConstraint":
        """`prompt` is as rendered: it may have opened the reasoning."""
        reasoning = ReasoningStart.after(prompt, self._dialect.markers)
        grammars = self._grammars(request.json_schema or "", request.callable_tools, reasoning)
        first = next(grammars)
        notices += first.notices
        looser = (grammar.matcher.deep_copy() for grammar in grammars)
        return GrammarConstraint(first.matcher.deep_copy(), looser, len(self.tokens), self.ends)

    def _grammars(
        self, schema_text: str, tools: Tools | None, reasoning: ReasoningStart
    ) -> Iterator[CompiledGrammar]:
        """The strictest that compiles, and then on demand those that check less of the tools.

        An agent sends the same tools each time, so one odd schema would fail every request.
        """
        cause, has_yielded = "they took too long to follow", False
        levels = get_args(Checks)
        for checks in levels if tools else levels[:1]:
            key = schema_text, _fingerprint(tools), reasoning, checks
            if key not in self._cache:
                self._cache[key] = self._compile(schema_text, tools, reasoning, checks, cause)
            self._cache.move_to_end(key)
            compiled = self._cache[key]
            if len(self._cache) > CACHED_GRAMMARS:
                self._cache.popitem(last=False)
            if compiled.matcher.is_error():
                cause = _cause(compiled.matcher)
            else:
                has_yielded = True
                yield compiled
        if not has_yielded:
            refuse(cause)

    def _compile(
        self,
        schema_text: str,
        tools: Tools | None,
        reasoning: ReasoningStart,
        checks: Checks,
        cause: str,
    ) -> CompiledGrammar:
        schema = _parse_schema(schema_text) if schema_text else None
        grammar = reply_grammar(schema, tools, self._dialect.calls, reasoning, checks)
        matcher = self._matcher(grammar.source)
        if matcher.is_error():
            for source, keyword in grammar.delegated.items():
                if (alone := self._matcher(f"start: {source}")).is_error():
                    refuse(f"{keyword}: {_cause(alone)}")
        else:
            matcher.compute_bitmask()  # every copy then has the first mask, the dearest
        loosened = [LOOSENED[checks].format(cause)] if checks in LOOSENED else []
        return CompiledGrammar(matcher, loosened + _notices(grammar))

    def _matcher(self, source: str) -> LLMatcher:
        grammar = LLMatcher.grammar_from_lark(source)
        compile_it = partial(LLMatcher, self.trie, grammar, log_level=0, limits=LIMITS)
        return on_stack_of(COMPILER_STACK_BYTES, compile_it)  # it recurses along the rules


class GrammarConstraint:
    def __init__(
        self, matcher: LLMatcher, looser: Iterator[LLMatcher], size: int, ends: Sequence[int]
    ) -> None:
        """`looser` has the matchers that take over if llguidance gives up within the reply."""
        self._matcher, self._looser, self._size, self._ends = matcher, looser, size, list(ends)
        self._tokens: list[int] = []
        # Tokens from the end token on, which the matcher never sees. A draft may run past the end.
        self._past_end = 0

    def mask(self) -> NDArray[np.bool_]:
        if self._past_end:
            return np.isin(np.arange(self._size), self._ends)
        bits = self._matcher.compute_bitmask()
        while self._matcher.is_error():  # llguidance reports errors this way, and never raises
            if (looser := next(self._looser, None)) is None:
                raise PromptError(
                    f"The schema could not be followed further ({_cause(self._matcher)}). "
                    "Simplify its patterns, or give it fewer alternatives."
                )
            self._matcher = looser
            looser.consume_tokens(self._tokens)
            bits = looser.compute_bitmask()
        unpacked = np.unpackbits(np.frombuffer(bits, np.uint8), count=self._size, bitorder="little")
        return unpacked.view(np.bool_)

    def advance(self, token: int) -> None:
        if self._past_end or token in self._ends:
            self._past_end += 1
        else:
            self._tokens.append(token)
            self._matcher.consume_token(token)

    def roll_back(self, count: int) -> None:
        ignored = min(count, self._past_end)
        self._past_end -= ignored
        if count > ignored:
            del self._tokens[ignored - count :]
            self._matcher.rollback(count - ignored)
            self._replace_cached_mask()

    def _replace_cached_mask(self) -> None:
        """llguidance 1.9 keeps its last mask through a rollback, and would give it again for other
        text in the same lexer state: `"}` after `["a`, since a rejected draft had `{"a`.

        It caches a mask only where no text is forced, so one is computed at the last such place.
        """
        matcher, place = self._matcher, len(self._tokens)
        while place and matcher.compute_ff_bytes():
            matcher.rollback(1)
            place -= 1
        matcher.compute_bitmask()
        matcher.consume_tokens(self._tokens[place:])


def _fingerprint(tools: Tools | None) -> object:
    if not tools:
        return None
    schemas = [(function["name"], function.get("parameters")) for function in tools.functions]
    try:
        return json.dumps(schemas), tools.choice, tools.only, tools.parallel
    except RecursionError:
        raise PromptError("A tool's parameters are nested too deeply. Flatten them.") from None


def _notices(grammar: ReplyGrammar) -> list[str]:
    notices = [
        f"In the tool {name}, this goes unchecked: "
        f"{'; '.join(map(str, keywords[:MAX_KEYWORDS_PER_NOTICE]))}."
        for name, keywords in grammar.unenforced.items()
        if keywords
    ]
    if (more := len(notices) - MAX_NOTICES) > 1:
        notices[MAX_NOTICES:] = [f"Keywords of {more} more tools go unchecked."]
    return notices


def _parse_schema(text: str) -> Schema:
    try:
        if isinstance(schema := json.loads(text), dict):
            return schema
    except RecursionError:
        raise PromptError("The JSON schema is nested too deeply. Flatten it with $ref.") from None
    except ValueError:
        pass
    raise PromptError('The JSON schema is not a JSON object. Give one such as {"type": "object"}.')


def _cause(matcher: LLMatcher) -> str:
    """llguidance's message, without its position in our grammar and its listing of the grammar."""
    message = matcher.get_error().rpartition("failed to compile JSON schema: ")[2]
    explanations = [line for line in message.splitlines() if line.startswith("error: ")]
    return (
        explanations[0].removeprefix("error: ") if explanations else message.partition("\n")[0]
    )[:200]
