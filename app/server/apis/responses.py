"""The answer to OpenAI's /v1/responses: an item for each block, and the events that build it."""

import time
from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec

from ...protocol.requests import well_formed
from ..answers import Answer
from ..choices import Block, ChoiceReader, Delta, Json
from ..refusals import RefusalError
from .openai import error_body
from .responses_request import RAW_INPUT, REASONING_PREFIX, ResponsesBody

ID_PREFIXES = {
    "reasoning": "rs",
    "message": "msg",
    "function_call": "fc",
    "custom_tool_call": "ctc",
}
# For each type of item: the events that carry its text, and the field that holds the whole of it.
TEXT_EVENTS = {
    "reasoning": ("response.reasoning_text", "text"),
    "message": ("response.output_text", "text"),
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
}


class ResponsesAnswer(Answer):
    BODY, NAMES_EVENTS = ResponsesBody, True
    error_body = staticmethod(error_body)
    body: ResponsesBody

    def __init__(self, body: ResponsesBody, model: str) -> None:
        super().__init__(body, model)
        self._tools, self._created_at = body.offered_tools(), int(time.time())
        self._sequence, self._has_started = count(), False
        self._open: Block | None = None
        self._done: list[Json] = []  # the items that the stream has completed

    def whole(self) -> Json:
        [choice] = self.choices
        items = [self._item(block, self._status(block)) for block in choice.blocks]
        return self._finished(choice, [item for item in items if item])

    def opening(self, choice: ChoiceReader) -> Iterator[Json]:
        if not self._has_started:
            yield from self.keep_alive()

    def chunks(self, choice: ChoiceReader, delta: Delta) -> Iterator[Json]:
        for block, text, is_first in delta.blocks:
            # A custom tool's input is a string within JSON, so it is sent once that is whole.
            is_held = self._type(block) == "custom_tool_call"
            if is_first:
                yield from self._end_item()
                self._open = block
                if not is_held:
                    yield from self._begin_item(block)
            if text and not is_held:
                yield self._text_event(block, "delta", delta=text)

    def finish(self, choice: ChoiceReader) -> Iterator[Json]:
        yield from self._end_item()
        response = self._finished(choice, self._done)
        yield self._event(f"response.{response['status']}", response=response)

    def keep_alive(self) -> Iterator[Json]:
        """Codex gives up after 300 s without an event, and a comment does not count."""
        response = self._response("in_progress", [])
        if not self._has_started:
            self._has_started = True
            yield self._event("response.created", response=response)
        yield self._event("response.in_progress", response=response)

    def failure(self, refusal: RefusalError) -> Iterator[Json]:
        """Codex reads `response.failed`, and openai's SDK raises only on an event with `error`."""
        if not self._has_started:
            yield from self.keep_alive()
        error = error_body(refusal)["error"]
        # Codex sends a request again after any code but these two.
        code = "context_length_exceeded" if refusal.full_context else "invalid_prompt"
        cause = {"code": code if refusal.status == 400 else "server_error"}
        cause["message"] = error["message"]
        response = self._response("failed", self._done) | {"error": cause}
        yield self._event("response.failed", response=response)
        yield self._event("error", **cause, param=error["param"], error=error)

    def _begin_item(self, block: Block) -> Iterator[Json]:
        item = self._item(block, "in_progress")
        yield self._event("response.output_item.added", output_index=len(self._done), item=item)
        if not block.name:
            part = _content_part(block, "")
            yield self._event("response.content_part.added", **self._place(block), part=part)

    def _end_item(self) -> Iterator[Json]:
        block, self._open = self._open, None
        if not (block and (item := self._item(block, self._status(block)))):
            return
        whole_field = TEXT_EVENTS[item["type"]][1]
        if item["type"] == "custom_tool_call":
            yield from self._begin_item(block)
            yield self._text_event(block, "delta", delta=item[whole_field])
        whole = {whole_field: item[whole_field], "name": item["name"]} if block.name else {}
        yield self._text_event(block, "done", **(whole or {whole_field: block.text}))
        if not block.name:
            [part] = item["content"]
            yield self._event("response.content_part.done", **self._place(block), part=part)
        yield self._event("response.output_item.done", output_index=len(self._done), item=item)
        self._done.append(item)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": kind, "sequence_number": next(self._sequence), **fields}

    def _text_event(self, block: Block, stage: str, **fields: Any) -> Json:
        kind = self._type(block)
        logprobs: Json = {"logprobs": []} if kind == "message" else {}
        name = f"{TEXT_EVENTS[kind][0]}.{stage}"
        return self._event(name, **self._place(block), **fields, **logprobs)

    def _place(self, block: Block) -> Json:
        place = {"item_id": self._item_id(block), "output_index": len(self._done)}
        return place if block.name else place | {"content_index": 0}

    def _type(self, block: Block) -> str:
        if block.part != "tool_calls":
            return "reasoning" if block.part == "reasoning" else "message"
        offered = self._tools.get(block.name)
        return "custom_tool_call" if offered and offered.tool.type == "custom" else "function_call"

    def _item_id(self, block: Block) -> str:
        return f"{ID_PREFIXES[self._type(block)]}_{block.id}"

    def _status(self, block: Block) -> str:
        """Of a block that has ended."""
        [choice] = self.choices
        is_last = block is choice.blocks[-1]
        is_cut = block.arguments is None if block.name else is_last and choice.was_cut
        return "incomplete" if is_cut else "completed"

    def _item(self, block: Block, status: str) -> Json | None:
        """None for a custom tool's call that was cut short: a part of a patch must not be run."""
        kind, is_empty = self._type(block), status == "in_progress"
        item: Json = {"type": kind, "id": self._item_id(block), "status": status}
        content = [] if is_empty else [_content_part(block, block.text)]
        if kind == "message":
            return item | {"role": "assistant", "content": content}
        if kind == "reasoning":
            if "reasoning.encrypted_content" in self.body.include and not is_empty:
                item["encrypted_content"] = REASONING_PREFIX + block.text
            return item | {"summary": [], "content": content}
        item |= {"call_id": f"call_{block.id}", "name": block.name}
        if (offered := self._tools.get(block.name)) and offered.namespace:
            item |= {"name": offered.tool.name, "namespace": offered.namespace}
        if kind == "function_call":
            return item | {"arguments": "" if is_empty else block.text}
        if (arguments := block.arguments) is None:
            return None
        return item | {"input": "" if is_empty else well_formed(str(arguments.get(RAW_INPUT, "")))}

    def _response(self, status: str, output: list[Json]) -> Json:
        """Without the request's instructions and tools, which each keep-alive would repeat."""
        body = self.body
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self._created_at,
            "model": self.model,
            "status": status,
            "output": list(output),
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "tools": [],
            "tool_choice": msgspec.to_builtins(body.tool_choice),
            "parallel_tool_calls": body.parallel_tool_calls,
            "max_output_tokens": body.max_output_tokens,
            "metadata": body.metadata,
            "store": False,
        }

    def _finished(self, choice: ChoiceReader, output: list[Json]) -> Json:
        response = self._response("incomplete" if choice.was_cut else "completed", output)
        if choice.was_cut:
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        usage = {
            "input_tokens": choice.prompt_tokens,
            "input_tokens_details": {
                "cached_tokens": choice.cached_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens": len(choice.tokens),
            "output_tokens_details": {"reasoning_tokens": choice.reasoning_tokens},
            "total_tokens": choice.prompt_tokens + len(choice.tokens),
        }
        return response | {"usage": usage, "timings": choice.timings}


def _content_part(block: Block, text: str) -> Json:
    if block.part == "reasoning":
        return {"type": "reasoning_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
