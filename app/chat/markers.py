"""How each family of models marks its reasoning off from its answer."""

from ..protocol.markers import Markers

# Nothing else begins like these, so they count for any model.
COMMON_FAMILIES = {
    "gpt-oss": Markers(
        "<|channel|>analysis", "<|end|>", "<|channel|>", "<|start|>assistant", "<|message|>",
        "<|end|>",
    ),
    "Gemma 4": Markers("<|channel>thought", "<channel|>"),
    "Mistral": Markers("[THINK]", "[/THINK]"),
    "think": Markers("<think>", "</think>"),
}  # fmt: skip
# These count where the template has them. Any other family is read off its template.
RARER_FAMILIES = {
    "Muse": Markers("to=self", "<|eom|>", "to=", "<|start|>assistant", "<|message|>", "<|eom|>"),
    "Kimi K3": Markers(
        "<|open|>think<|sep|>", "<|close|>think<|sep|>", "<|open|>response<|sep|>",
        end="<|close|>response<|sep|><|close|>message<|sep|>",
    ),
    "Command": Markers("<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>"),
    "Apriel": Markers(
        "Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", end="[END FINAL RESPONSE]"
    ),
}  # fmt: skip
