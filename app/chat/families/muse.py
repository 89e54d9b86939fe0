"""Muse, which addresses its reasoning to itself and its answer to the user.

to=self<|message|>REASONING<|eom|><|start|>assistant to=user<|message|>ANSWER
"""

from ...protocol.markers import Markers
from ..family import Family

FAMILY = Family(
    markers=Markers(
        open="to=self",
        close="<|eom|>",
        answer="to=",
        lead="<|start|>assistant",
        body="<|message|>",
        end="<|eom|>",
    ),
    answer_channel="user",
)
