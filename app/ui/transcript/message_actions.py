"""The buttons under a message. The page says which a message has, and acts on them."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from ...runs.run import Run

Side = Literal["prompt", "reply"]


class MessageAction(NamedTuple):
    name: str
    icon: str  # Lucide's name; with none, the text stands alone
    tip: str
    text: str = ""  # shown beside the icon
    enabled: bool = True


ActionsFor = Callable[[Run, Side], Sequence[MessageAction]]
