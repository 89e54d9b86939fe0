"""Qwen3-Coder, Qwen3.5 and others, which write each argument in a tag of its own.

<tool_call>
<function=f>
<parameter=x>
1
</parameter>
</function>
</tool_call>
"""

from ..arguments.tagged_format import TaggedFormat
from ..family import CallSyntax, Family
from ..phrase import Phrase
from . import hermes

CALLS = CallSyntax(
    name="Qwen3-Coder",
    opening=Phrase("<tool_call>~<function=", "<function="),  # models do leave out the outer tag
    after_name=Phrase(">"),
    arguments=TaggedFormat(
        before_key="<parameter=",
        after_key=">\n",
        after_value="\n</parameter>",
        close="</function>",
        has_python_constants=True,
    ),
    next_call=Phrase("~<function="),
    end=Phrase("~</tool_call>"),
    result=hermes.RESULT,
)
FAMILY = Family(call_syntaxes=(CALLS,))
