"""Llama 3.1 to 3.3. A call is a bare JSON object, so it is recognised only as a reply's start.

{"name": "f", "parameters": {"x": 1}}
"""

from ..family import CallSyntax, Family

PLAIN, TYPED = '{"name": "', '{"type": "function", "name": "'

CALLS = CallSyntax(
    name="Llama 3",
    triggers={PLAIN: ("",), TYPED: ("",), "<|python_tag|>": (PLAIN, TYPED)},
    after_name=('", "parameters": ',),
    close="}",
    only_at_start=True,
)
FAMILY = Family(call_syntaxes=(CALLS,))
