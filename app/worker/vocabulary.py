"""The jobs that need only a model's vocabulary. The client gives them a process of their own."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from ..chat.prompt import PromptBuilder, encode_mixed
from ..gguf.model_file import identify, open_model
from ..gguf.projectors import chosen_projector
from ..llama.projector import Projector
from ..llama.runtime import Runtime
from ..llama.weights import vocabulary_of
from ..protocol.images import Image
from ..protocol.pipe import Tokenize, Tokenized, VocabularyJob
from ..protocol.requests import BuiltPrompt
from .vision import token_count


class VocabularyWorker:
    """Keeps the last vocabulary loaded, for as long as its file stays the same."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._unload = runtime, ExitStack()
        self._loaded_for: object = None

    def answer(self, job: VocabularyJob) -> BuiltPrompt | Tokenized:
        self._load(Path(job.target))
        if isinstance(job, Tokenize):
            return self._tokenize(job)
        self._prompts.context = job.context
        projector = chosen_projector(Path(job.target), job.projector)
        self._prompts.count_image = partial(self._count_image, projector) if projector else None
        prompt = self._prompts.build(job.request)
        images = list(prompt.image_places), prompt.image_tokens
        return BuiltPrompt(prompt.text, prompt.tokens, prompt.notices, prompt.turn_start, *images)

    def _count_image(self, path: Path, image: Image) -> int:
        """Only the count is kept, since the projector's weights are of no use here."""
        if (key := (path, image.width, image.height)) not in self._image_tokens:
            projector = Projector(self._runtime, path, self._model, threads=1, use_gpu=False)
            with closing(projector):
                self._image_tokens[key] = token_count(projector.parts(image.width, image.height))
        return self._image_tokens[key]

    def _load(self, path: Path) -> None:
        if (wanted := (path, identify(path))) == self._loaded_for:
            return
        file, self._loaded_for = open_model(path), None
        self._unload.close()
        loading = vocabulary_of(self._runtime, file)
        self._model, self._tokenizer = self._unload.enter_context(loading)
        self._image_tokens: dict[tuple[Path, int, int], int] = {}
        template = file.header.text("tokenizer.chat_template")
        self._prompts = PromptBuilder(self._tokenizer, template, context=0)
        self._loaded_for = wanted

    def _tokenize(self, job: Tokenize) -> Tokenized:
        tokenizer = self._tokenizer
        tokens = encode_mixed(tokenizer, job.content, parse_special=job.parse_special)
        if job.add_special and tokenizer.wants_bos:
            tokens.insert(0, tokenizer.bos)
        return Tokenized(tokens, list(map(tokenizer.spelling, tokens)) if job.with_pieces else [])
