"""Llama 3.1 to 3.3. A call is a bare JSON object, so it is recognised only as a reply's start.

{"name": "f", "parameters": {"x": 1}}
"""

from ..family import CallSyntax, Family, NameLast
from ..phrase import Phrase

BRACE = Phrase("{~", "<|python_tag|>~{~") + Phrase("", '"type"~:~"function"~,~')
ARGUMENTS_KEY = Phrase('"parameters"~:', '"arguments"~:')

CALLS = CallSyntax(
    name="Llama 3",
    opening=BRACE + Phrase('"name"~:~"'),
    after_name=Phrase('"~,~') + ARGUMENTS_KEY,  # an answer in JSON may have a name too
    close=Phrase("~}"),
    name_last=NameLast(BRACE + ARGUMENTS_KEY, Phrase(), Phrase('~,~"name"~:~"$name"~}')),
    only_at_start=True,
)
FAMILY = Family(call_syntaxes=(CALLS,))
