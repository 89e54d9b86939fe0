"""The jobs that need only a model's vocabulary. The client gives them a process of their own."""

from contextlib import ExitStack
from pathlib import Path

from ..chat.prompt import PromptBuilder, encode_mixed
from ..gguf.model_file import identify, open_model
from ..llama.runtime import Runtime
from ..llama.weights import vocabulary_of
from ..protocol.pipe import Tokenize, Tokenized, VocabularyJob
from ..protocol.requests import BuiltPrompt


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
        prompt = self._prompts.build(job.request)
        return BuiltPrompt(prompt.text, prompt.tokens, prompt.notices, prompt.turn_start)

    def _load(self, path: Path) -> None:
        if (wanted := (path, identify(path))) == self._loaded_for:
            return
        file, self._loaded_for = open_model(path), None
        self._unload.close()
        self._tokenizer = self._unload.enter_context(vocabulary_of(self._runtime, file))
        template = file.header.text("tokenizer.chat_template")
        self._prompts = PromptBuilder(self._tokenizer, template, context=0)
        self._loaded_for = wanted

    def _tokenize(self, job: Tokenize) -> Tokenized:
        tokenizer = self._tokenizer
        tokens = encode_mixed(tokenizer, job.content, parse_special=job.parse_special)
        if job.add_special and tokenizer.wants_bos:
            tokens.insert(0, tokenizer.bos)
        return Tokenized(tokens, list(map(tokenizer.spelling, tokens)) if job.with_pieces else [])
