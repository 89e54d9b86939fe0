"""llama-server's own routes: /completion, /infill, /props, and those that tokenise."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from msgspec import UNSET, Meta, Struct
from msgspec.structs import asdict, replace

from ... import __version__
from ...protocol.errors import InputError
from ...protocol.events import Logprob, Token
from ...protocol.pipe import Tokenize, Tokenized
from ...protocol.requests import EXTRA_LEFT_OUT, FILE_TRIMMED, BuiltPrompt, Infill, Message, Request
from ...protocol.settings import INT32, Options
from ...system.units import counted
from ..answers import Answer
from ..bodies import MAX_CHOICES, Body, ModelBody, TokenId, TopLogprobs
from ..choices import ChoiceReader, Delta, Json, joined_text
from ..models import Defaults
from ..refusals import RefusalError
from ..turns import Readings, SentPart, SentTurn, Upload, Uploads
from . import openai

STOP_TYPES = {"end": "eos", "stop": "word"}  # any other is "limit"
MOST_TOKENISED = 2_000_000  # characters; the answer, with pieces, is ten times their size
RANDOM_SEED = 2**32 - 1  # LLAMA_DEFAULT_SEED
MEDIA_MARKER = "<__media__>"  # mtmd's default. It counts only in a prompt with multimodal_data.
MixedPrompt = list[str | TokenId]


def error_body(refusal: RefusalError) -> Json:
    kind = openai.ERROR_TYPES.get(refusal.status, "invalid_request_error")
    error: Json = {"code": refusal.status, "message": str(refusal), "type": kind}
    if full := refusal.full_context:
        sizes = {"n_prompt_tokens": full.tokens, "n_ctx": full.context}
        error |= {"type": "exceed_context_size_error", **sizes}
    return {"error": error}


class PromptObject(Struct):
    prompt_string: str
    multimodal_data: list[str] | None = None

    def turn(self) -> SentTurn:
        if not self.multimodal_data:
            return SentTurn("user", [self.prompt_string])
        markers = self.prompt_string.count(MEDIA_MARKER)
        if markers != len(self.multimodal_data):
            raise InputError(
                f"prompt_string has {MEDIA_MARKER} {counted(markers, 'time')}, and multimodal_data "
                f"has {counted(len(self.multimodal_data), 'image')}. Give each image one marker."
            )
        first, *texts = self.prompt_string.split(MEDIA_MARKER)
        parts: list[SentPart] = [first]
        for data, text in zip(self.multimodal_data, texts, strict=True):
            parts += [Upload("image", data), text]
        return SentTurn("user", parts)


class NativeBody(Body, kw_only=True):
    prompt: str | PromptObject | list[str | TokenId | PromptObject | MixedPrompt]
    n_cmpl: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] | None = None  # another name for `n`
    n_probs: TopLogprobs = 0
    return_tokens: bool = False
    post_sampling_probs: bool = False

    def __post_init__(self) -> None:
        self.n = self.n_cmpl or self.n
        self.seed = None if self.seed == RANDOM_SEED else self.seed

    def uploads(self) -> Uploads:
        prompts = self.prompt if isinstance(self.prompt, list) else [self.prompt]
        turns = [prompt.turn() for prompt in prompts if isinstance(prompt, PromptObject)]
        images = Uploads.of(turns).all
        return Uploads(images, newest=images, needs_sight=True)

    def _with_prompts(self, common: Request, system: str, readings: Readings) -> Iterator[Request]:
        if self.n_probs and self.post_sampling_probs:
            raise InputError("Only the logprobs before sampling are recorded. Leave that flag out.")
        options = replace(common.options, raw=True)
        common = replace(
            common, options=options, parse_special=True, logprobs=self.n_probs or UNSET
        )
        prompts: list[Any] = self.prompt if isinstance(self.prompt, list) else [self.prompt]
        if any(isinstance(item, int) for item in prompts):  # a single prompt, with token ids
            prompts = [prompts]
        for prompt in prompts:
            if isinstance(prompt, PromptObject):
                yield replace(common, messages=(prompt.turn().message(readings),))
            elif isinstance(prompt, str):
                yield replace(common, messages=(Message("user", prompt),))
            elif prompt and all(isinstance(part, str | int) for part in prompt):
                yield replace(common, prompt_tokens=tuple(prompt))
            else:
                raise InputError("Give each prompt as text, or as a list of token ids and texts.")


class ExtraFile(Struct):
    text: str
    filename: str | None = None


class InfillBody(Body, kw_only=True):
    input_prefix: str
    input_suffix: str
    prompt: str = ""  # the cursor's line, up to the cursor
    input_extra: list[ExtraFile] = []
    n: Literal[1] = 1
    n_indent: Annotated[int, Meta(le=INT32)] = 0
    t_max_predict_ms: float = 0.0

    def _with_prompts(self, common: Request, system: str, readings: Readings) -> Iterator[Request]:
        extra = tuple((file.filename or "tmp", file.text) for file in self.input_extra)
        patience_ms = self.t_max_predict_ms if 0 < self.t_max_predict_ms < INT32 else 0.0
        yield replace(
            common,
            messages=(Message("user", self.input_prefix + self.prompt),),
            options=replace(common.options, raw=True),
            infill=Infill(self.input_suffix, extra, max(0, self.n_indent), patience_ms, trims=True),
        )


class InfillAnswer(Answer):
    BODY: ClassVar[type[Body]] = InfillBody
    error_body = staticmethod(openai.error_body)  # as it was released

    def whole(self) -> Json | list[Json]:
        results = [
            self._result(choice) | self._content(choice.tokens, is_whole=True)
            for choice in self.choices
        ]
        return results if len(results) > 1 else results[0]

    def chunks(self, choice: ChoiceReader, delta: Delta) -> Iterator[Json]:
        content = self._content(delta.tokens, is_whole=False)
        if any(content.values()):
            yield {"index": choice.index, **content, "stop": False}

    def finish(self, choice: ChoiceReader) -> Iterator[Json]:
        yield self._result(choice)

    def _content(self, tokens: list[Token], *, is_whole: bool) -> Json:
        return {"content": joined_text(tokens)}

    def _result(self, choice: ChoiceReader) -> Json:
        run = choice.run
        was_trimmed = bool({EXTRA_LEFT_OUT, FILE_TRIMMED} & set(run.started.notices))
        return {
            "index": choice.index,
            "content": "",
            "stop": True,
            "model": self.model,
            "stop_type": STOP_TYPES.get(run.finish_reason, "limit"),
            "stopping_word": choice.stop_string,
            "tokens_predicted": len(choice.tokens),
            "tokens_evaluated": choice.prompt_tokens,
            "tokens_cached": max(0, run.context_used - 1),
            "truncated": run.finish_reason == "context" or was_trimmed,
            "timings": choice.timings,
        }


class NativeAnswer(InfillAnswer):
    """/completion adds the prompt, the settings, and the tokens' ids and probabilities."""

    BODY = NativeBody
    error_body = staticmethod(error_body)
    body: NativeBody

    def _content(self, tokens: list[Token], *, is_whole: bool) -> Json:
        has_ids = self.body.return_tokens or not is_whole
        content = {"content": joined_text(tokens), "tokens": [t.id for t in tokens if has_ids]}
        if not self.body.n_probs:
            return content
        scored = [token.logprobs for token in tokens if token.logprobs]
        probabilities = [
            _entry(own) | {"top_logprobs": list(map(_entry, top))} for own, *top in scored
        ]
        return content | {"completion_probabilities": probabilities}

    def _result(self, choice: ChoiceReader) -> Json:
        run = choice.run
        return super()._result(choice) | {
            "tokens": [],
            "prompt": run.started.rendered_prompt,
            "has_new_line": "\n" in joined_text(choice.tokens),
            "generation_settings": _parameters(run.request.options),
        }


def _entry(logprob: Logprob) -> Json:
    return {"id": logprob.id} | openai.logprob_entry(logprob)


def _parameters(options: Options) -> Json:
    sampling, limit = options.sampling, options.max_tokens or -1
    seed = RANDOM_SEED if sampling.seed is None else sampling.seed
    limits = {"n_predict": limit, "max_tokens": limit, "stop": options.stop}
    return asdict(sampling) | {"seed": seed} | limits


def properties(
    defaults: Defaults, context: int, template: str, parallel: int, *, can_see: bool
) -> Json:
    """/props. Any model is offered tools and a system prompt, whatever its template has."""
    return {
        "default_generation_settings": {
            "n_ctx": context,
            "speculative": defaults.options.speculation != "off",
            "params": _parameters(defaults.options),
        },
        "total_slots": parallel,
        "model_alias": defaults.name,
        "model_path": Path(defaults.setup.target).name,  # the folder is no business of a client's
        "chat_template": template,
        "chat_template_caps": dict.fromkeys(
            ("supports_tools", "supports_tool_calls", "supports_system_role"), True
        ),
        "modalities": {"vision": can_see, "video": False, "audio": False},
        "media_marker": MEDIA_MARKER,
        "build_info": f"draftscope-{__version__}",
        "is_sleeping": False,
    }


def model_entry(name: str, can_see: bool) -> Json:
    """For the list `models` in /v1/models, which is in Ollama's shape."""
    capabilities = ["completion", "multimodal"] if can_see else ["completion"]
    return {"name": name, "model": name, "type": "model", "capabilities": capabilities}


class TemplateBody(openai.ChatBody, kw_only=True):
    """/apply-template. Each image becomes the marker, so that /completion takes the prompt."""

    def _with_prompts(self, common: Request, system: str, readings: Readings) -> Iterator[Request]:
        for request in super()._with_prompts(common, system, readings):
            yield replace(request, messages=tuple(map(_with_markers, request.messages)))


def _with_markers(message: Message) -> Message:
    cuts = [0, *(image.at for image in message.images or ()), len(message.content)]
    texts = (message.content[start:end] for start, end in pairwise(cuts))
    return replace(message, content=MEDIA_MARKER.join(texts), images=UNSET)


def rendered(prompt: BuiltPrompt) -> Json:
    return {"prompt": prompt.text}


class TokenizeBody(ModelBody, kw_only=True):
    content: str | MixedPrompt = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False

    def job(self, target: str) -> Tokenize:
        content = (self.content,) if isinstance(self.content, str) else tuple(self.content)
        if sum(len(part) for part in content if isinstance(part, str)) > MOST_TOKENISED:
            raise InputError(
                f"The content is over {MOST_TOKENISED:,} characters. Send it in parts."
            )
        return Tokenize(target, content, self.add_special, self.parse_special, self.with_pieces)

    def answer(self, found: Tokenized) -> Json:
        if not self.with_pieces:
            return {"tokens": found.tokens}
        pairs = zip(found.tokens, found.pieces, strict=True)
        return {"tokens": [{"id": token, "piece": _text_or_bytes(piece)} for token, piece in pairs]}


class DetokenizeBody(TokenizeBody, kw_only=True):
    tokens: list[TokenId] = []

    def job(self, target: str) -> Tokenize:
        return Tokenize(target, tuple(self.tokens), with_pieces=True)

    def answer(self, found: Tokenized) -> Json:
        return {"content": b"".join(found.pieces).decode(errors="replace")}


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
