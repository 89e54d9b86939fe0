"""What a family of models declares: its reasoning markers, its calls, and its templates' needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..protocol.markers import Markers
from .arguments.json_format import ArgumentFormat, Function
from .phrase import EMPTY_PHRASE, NAME, NO_PHRASE, Phrase

Turn = dict[str, Any]  # a message as a template takes it

JSON_FORMAT, CLOSING_BRACE = ArgumentFormat(), Phrase("~}")


class NameLast(NamedTuple):
    """A call that is one JSON object, with its keys the other way round.

    opening ARGUMENTS name [next_call ARGUMENTS name]…
    """

    opening: Phrase
    next_call: Phrase
    name: Phrase


@dataclass(frozen=True, kw_only=True)
class CallSyntax:
    """The fixed text of tool calls.

    opening before_name NAME after_name before_arguments ARGUMENTS close
    [next_call before_name NAME after_name before_arguments ARGUMENTS close]…
    end

    The *header* runs to the end of `after_name`, and has the name of a tool that was offered.
    Anything less is ordinary text. From there on the grammar holds, and the parser relies on it.
    """

    name: str  # stored with each run, so it must not change
    opening: Phrase  # its first spelling is the template's own
    before_name: str = ""  # "~" or nothing; an opening cannot end with white space
    after_name: Phrase = EMPTY_PHRASE
    before_arguments: Phrase = EMPTY_PHRASE
    arguments: ArgumentFormat = JSON_FORMAT
    close: Phrase = EMPTY_PHRASE
    next_call: Phrase = NO_PHRASE  # falsy if a turn holds only one call
    end: Phrase = NO_PHRASE
    # Some models go on to invent a call's result. This opens one, and so ends the reply.
    result: Phrase = NO_PHRASE
    name_last: NameLast | None = None
    only_at_start: bool = False  # later in an answer, a header is ordinary text
    before_forced: Phrase = EMPTY_PHRASE  # precedes the opening when the reply must be a call

    @cached_property
    def header_end(self) -> Phrase:
        return self.after_name + Phrase(self.arguments.opening)

    @cached_property
    def header(self) -> Phrase:
        return self.opening + Phrase(self.before_name + NAME) + self.header_end

    @cached_property
    def next_header(self) -> Phrase:
        return self.next_call + Phrase(self.before_name + NAME) + self.header_end

    @property
    def triggers(self) -> list[str]:
        """The texts at which a header may begin."""
        return self.opening.beginnings

    @property
    def texts(self) -> list[str]:
        phrases = self.opening, self.after_name, self.before_arguments, self.close, self.next_call
        fixed = [text for phrase in (*phrases, self.end) for text in phrase.spellings]
        return [*fixed, *self.arguments.delimiters]


def json_object_calls(
    name: str,
    *,
    before: Phrase,
    between: Phrase = NO_PHRASE,
    end: Phrase = NO_PHRASE,
    result: Phrase = NO_PHRASE,
    close: Phrase = CLOSING_BRACE,
) -> CallSyntax:
    """A syntax in which each call is {"name": "f", "arguments": {"x": 1}}."""
    name_first, arguments_key = Phrase('~{~"name"~:~"'), Phrase('"arguments"~:', '"parameters"~:')
    arguments_first = Phrase("~{~") + arguments_key
    return CallSyntax(
        name=name,
        opening=before + name_first,
        after_name=Phrase('"'),
        before_arguments=Phrase("~,~") + arguments_key,
        close=close,
        next_call=between + name_first,
        end=end,
        result=result,
        name_last=NameLast(
            before + arguments_first,
            between + arguments_first,
            Phrase(f'~,~"name"~:~"{NAME}"') + close,
        ),
    )


class Family(NamedTuple):
    markers: Markers | None = None
    # No ordinary reply begins like these markers, so they are looked for in any model's reply.
    # Otherwise they count only if the model's template has them.
    markers_are_common: bool = False
    answer_channel: str = ""  # follows `markers.answer` in the header of the final answer
    call_syntaxes: tuple[CallSyntax, ...] = ()
    # Each of these is given any template's source, and does nothing unless it is the family's.
    # One changes the turns in place before they are rendered; the other mends the prompt.
    adapt_turns: Callable[[str, list[Turn], list[Function]], None] | None = None
    adapt_prompt: Callable[[str, str], str] | None = None
