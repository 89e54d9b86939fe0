"""A request's schema and tools as a mask on each next token, through llguidance."""

import json
from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from msgspec.structs import replace
from numpy.typing import NDArray

from ..protocol.errors import DraftscopeError, PromptError
from ..protocol.requests import Request, Tools
from .dialect import Dialect
from .grammar import reply_grammar
from .json_schema import Schema
from .tokenizer import ChatTokenizer

SPECIAL = b"\xff"  # llguidance's prefix for a token that no text matches
ANY_OBJECT = {"type": "object"}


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
        schema = _parse_schema(request.json_schema) if request.json_schema else None
        tools = request.callable_tools
        matcher = self._matcher(schema, tools, prompt)
        if matcher.is_error() and tools:
            # An agent sends the same tools each time, so one bad schema would fail every request.
            functions = tuple(self._enforceable(function, notices) for function in tools.functions)
            matcher = self._matcher(schema, replace(tools, functions=functions), prompt)
        if matcher.is_error():
            raise PromptError(
                f"The JSON schema cannot be enforced ({_cause(matcher)}). Correct or remove that "
                "part of it."
            )
        return GrammarConstraint(matcher, len(self.tokens), self.ends)

    def _matcher(self, schema: Schema | None, tools: Tools | None, prompt: str) -> LLMatcher:
        source = reply_grammar(schema, tools, self._dialect.calls, self._dialect.markers, prompt)
        return LLMatcher(self.trie, LLMatcher.grammar_from_lark(source), log_level=0)

    def _enforceable(self, function: Schema, notices: list[str]) -> Schema:
        """The function as it is if its schema compiles, or else with any values allowed."""
        matcher = self._matcher(None, Tools((function,)), "")
        if not matcher.is_error():
            return function
        notices.append(f"The arguments of {function['name']} go unchecked ({_cause(matcher)}).")
        properties = function["parameters"].get("properties")
        keys = {"properties": dict.fromkeys(properties, True)} if type(properties) is dict else {}
        return function | {"parameters": ANY_OBJECT | keys}


class GrammarConstraint:
    def __init__(self, matcher: LLMatcher, size: int, ends: Sequence[int]) -> None:
        self._matcher, self._size, self._ends = matcher, size, list(ends)
        # Tokens from the end token on, which the matcher never sees. A draft may run past the end.
        self._past_end = 0

    def mask(self) -> NDArray[np.bool_]:
        if self._past_end:
            return np.isin(np.arange(self._size), self._ends)
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._matcher.is_error():  # llguidance reports errors this way, and never raises
            raise DraftscopeError(
                f"The schema could not be followed further ({_cause(self._matcher)}). Simplify it."
            )
        return np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)

    def advance(self, token: int) -> None:
        if self._past_end or token in self._ends:
            self._past_end += 1
        else:
            self._matcher.consume_token(token)

    def roll_back(self, count: int) -> None:
        ignored = min(count, self._past_end)
        self._past_end -= ignored
        if count > ignored:
            self._matcher.rollback(count - ignored)


def _parse_schema(text: str) -> Schema:
    try:
        if isinstance(schema := json.loads(text), dict):
            return schema
    except (ValueError, RecursionError):
        pass
    raise PromptError('The JSON schema is not a JSON object. Give one such as {"type": "object"}.')


def _cause(matcher: LLMatcher) -> str:
    """llguidance's message, without its position in our grammar and its listing of the grammar."""
    line = matcher.get_error().partition("\n")[0]
    return line.rpartition("failed to compile JSON schema: ")[2][:300]
