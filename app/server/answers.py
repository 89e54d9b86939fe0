"""The JSON that each route answers with, whole or as the chunks of a stream."""

import secrets
import time
from collections.abc import Iterator
from itertools import accumulate
from typing import ClassVar

from .. import __version__
from ..chat.tool_calls import ToolCallDelta
from ..protocol.events import Logprob, Token
from ..protocol.requests import EXTRA_LEFT_OUT
from .bodies import Body, ChatBody, CompletionBody, InfillBody
from .choices import ChoiceReader, Delta, Json, usage_of

STOP_TYPES = {"end": "eos", "stop": "word"}  # llama-server's names; any other is "limit"


class Answer:
    """A response in OpenAI's shapes.

    A stream is `opening`, `chunks` and `finish` for each choice in turn, and then `closing`.
    """

    BODY: ClassVar[type[Body]]
    OBJECT: ClassVar[str]  # the "object" field of a whole response
    CHUNK_OBJECT: ClassVar[str]  # and of a streamed chunk
    ID_PREFIX: ClassVar[str] = "cmpl"
    LAST_EVENT: ClassVar[bytes] = b"data: [DONE]\n\n"

    def __init__(self, body: Body, model: str) -> None:
        self.body, self.choices = body, list[ChoiceReader]()
        self._head = {
            "id": f"{self.ID_PREFIX}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
            "system_fingerprint": f"draftscope-{__version__}",
        }

    def whole(self) -> Json:
        choices = [
            self._choice(choice, self._whole(choice), is_last=True) for choice in self.choices
        ]
        return self._head | {"object": self.OBJECT, "choices": choices} | self._usage()

    def opening(self, choice: ChoiceReader) -> Iterator[Json]:
        raise NotImplementedError

    def chunks(self, choice: ChoiceReader, delta: Delta) -> Iterator[Json]:
        raise NotImplementedError

    def finish(self, choice: ChoiceReader) -> Json:
        raise NotImplementedError

    def closing(self) -> Iterator[Json]:
        if self.body.stream_options and self.body.stream_options.include_usage:
            yield self._head | {"object": self.CHUNK_OBJECT, "choices": []} | self._usage()

    def _whole(self, choice: ChoiceReader) -> Json:
        raise NotImplementedError

    def _usage(self) -> Json:
        return {"usage": usage_of(self.choices, self.body.n), "timings": self.choices[-1].timings}

    def _chunk(self, choice: ChoiceReader, fields: Json, *, is_last: bool = False) -> Json:
        choices = [self._choice(choice, fields, is_last=is_last)]
        timings = {"timings": choice.timings} if is_last else {}
        return self._head | {"object": self.CHUNK_OBJECT, "choices": choices} | timings

    def _choice(self, choice: ChoiceReader, fields: Json, *, is_last: bool) -> Json:
        reason = choice.finish_reason if is_last else None
        return {"index": choice.index, "logprobs": None, **fields, "finish_reason": reason}


class ChatAnswer(Answer):
    BODY, ID_PREFIX = ChatBody, "chatcmpl"
    OBJECT, CHUNK_OBJECT = "chat.completion", "chat.completion.chunk"

    def opening(self, choice: ChoiceReader) -> Iterator[Json]:
        yield self._chunk(choice, {"delta": {"role": "assistant", "content": None}})

    def chunks(self, choice: ChoiceReader, delta: Delta) -> Iterator[Json]:
        """Reasoning, content and calls get a chunk each, since many clients read only one field."""
        names = {"reasoning": "reasoning_content", "answer": "content"}
        bodies: list[Json] = [{names[part]: text} for part, text in delta.parts.items()]
        bodies += [{"tool_calls": [{"index": call.number} | _call(call)]} for call in delta.calls]
        logprobs = _chat_logprobs(delta.tokens)
        if logprobs and not bodies:  # the tokens' text is held back, or is a marker
            bodies = [{}]
        for body in bodies:
            yield self._chunk(choice, {"delta": body, "logprobs": logprobs})
            logprobs = None  # only the first chunk carries them

    def finish(self, choice: ChoiceReader) -> Json:
        is_empty = "answer" not in choice.whole.parts and not choice.whole.calls
        return self._chunk(choice, {"delta": {"content": ""} if is_empty else {}}, is_last=True)

    def _whole(self, choice: ChoiceReader) -> Json:
        whole, calls = choice.whole, list[Json]()
        message: Json = {"role": "assistant", "content": whole.parts.get("answer", "")}
        if "reasoning" in whole.parts:
            message["reasoning_content"] = whole.parts["reasoning"]
        for delta in whole.calls:
            if delta.name:
                calls.append(_call(delta))
            else:
                calls[-1]["function"]["arguments"] += delta.arguments
        if calls:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        return {"message": message, "logprobs": _chat_logprobs(whole.tokens)}


class CompletionAnswer(Answer):
    BODY = CompletionBody
    OBJECT = CHUNK_OBJECT = "text_completion"
    body: CompletionBody
    _offset = 0  # of the next chunk's text, within its choice

    def opening(self, choice: ChoiceReader) -> Iterator[Json]:
        self._offset = 0
        if echo := self._echo(choice):
            yield self._chunk(choice, {"text": echo})

    def chunks(self, choice: ChoiceReader, delta: Delta) -> Iterator[Json]:
        logprobs = _completion_logprobs(delta.tokens, self._offset)
        self._offset += len(delta.text)
        if delta.text or logprobs:
            yield self._chunk(choice, {"text": delta.text, "logprobs": logprobs})

    def finish(self, choice: ChoiceReader) -> Json:
        return self._chunk(choice, {"text": ""}, is_last=True)

    def _whole(self, choice: ChoiceReader) -> Json:
        text = self._echo(choice) + choice.whole.text
        return {"text": text, "logprobs": _completion_logprobs(choice.whole.tokens, 0)}

    def _echo(self, choice: ChoiceReader) -> str:
        started = choice.run.started
        return (
            (started.request.to_request().prompt or started.rendered_prompt)
            if self.body.echo
            else ""
        )


class InfillAnswer(Answer):
    """In llama-server's shapes."""

    BODY, LAST_EVENT = InfillBody, b""

    def whole(self) -> Json:
        return self.finish(self.choices[0]) | {"content": self.choices[0].whole.text}

    def opening(self, choice: ChoiceReader) -> Iterator[Json]:
        yield from ()

    def chunks(self, choice: ChoiceReader, delta: Delta) -> Iterator[Json]:
        if delta.text:
            yield {"index": 0, "content": delta.text, "stop": False}

    def finish(self, choice: ChoiceReader) -> Json:
        run = choice.run
        return {
            "index": 0,
            "content": "",
            "stop": True,
            "model": self._head["model"],
            "stop_type": STOP_TYPES.get(run.finish_reason, "limit"),
            "tokens_predicted": len(choice.whole.tokens),
            "tokens_evaluated": len(run.started.prompt_tokens),
            "tokens_cached": max(0, run.context_used - 1),
            "truncated": run.finish_reason == "context" or EXTRA_LEFT_OUT in run.started.notices,
            "timings": choice.timings,
        }

    def closing(self) -> Iterator[Json]:
        yield from ()


def _call(delta: ToolCallDelta) -> Json:
    if not delta.name:
        return {"function": {"arguments": delta.arguments}}
    function = {"name": delta.name, "arguments": delta.arguments}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}


def _with_logprobs(tokens: list[Token]) -> Iterator[tuple[Token, tuple[Logprob, ...]]]:
    """Leaves out tokens that add no text, such as the end token, but keeps partial characters."""
    for token in tokens:
        if token.logprobs and (token.text or "\ufffd" in _text(token.logprobs[0])):
            yield token, token.logprobs


def _text(entry: Logprob) -> str:
    return entry.spelling.decode(errors="replace")


def _chat_logprobs(tokens: list[Token]) -> Json | None:
    def described(entry: Logprob) -> Json:
        return {"token": _text(entry), "logprob": entry.logprob, "bytes": list(entry.spelling)}

    content = [
        described(own) | {"top_logprobs": list(map(described, top_logprobs))}
        for _, (own, *top_logprobs) in _with_logprobs(tokens)
    ]
    return {"content": content} if content else None


def _completion_logprobs(tokens: list[Token], offset: int) -> Json | None:
    if not (scored := list(_with_logprobs(tokens))):
        return None
    offsets = accumulate((len(token.text) for token, _ in scored[:-1]), initial=offset)
    return {
        "tokens": [_text(entries[0]) for _, entries in scored],
        "token_logprobs": [entries[0].logprob for _, entries in scored],
        "top_logprobs": [{_text(top): top.logprob for top in entries} for _, entries in scored],
        "text_offset": list(offsets),
    }
