"""Puts a given reply through a model's real grammar and parser, or has a real model say it."""

import json
from typing import NamedTuple

import gguf
import numpy as np
import pytest

from app.chat.dialect import TAG
from app.chat.guidance import Guide
from app.chat.parts import ReplyParser
from app.chat.prompt import PromptBuilder
from app.chat.tool_calls import CallParser
from app.protocol.requests import Tools

from . import tiny
from .call_writers import STYLES, WRITERS
from .running import request

CONTEXT, WIDTH = 8192, 32
ODD_CONTROLS = ["｜DSML｜", "]<]minimax[>["]  # real ones, which do not look like tags
# Tokens that span the end of one lexeme and the start of the next, as real vocabularies have.
MERGES = ['" ,', '" :', '" }', "} }", '{ "', "> <", "< /", "> Ċ", "Ċ Ċ", 'Ġ "', "] )", ") ,", "= '"]


class Reply(NamedTuple):
    reasoning: str = ""
    answer: str = ""
    calls: tuple = ()  # each a name and its decoded arguments


def tools_of(choice="auto", *, only="", parallel=True, **schemas):
    functions = (
        {"name": name, "description": "Does", "parameters": schema}
        for name, schema in schemas.items()
    )
    return Tools(tuple(functions), choice, only, parallel)


def read_reply(parser, tools, pieces):
    """As a server does: each span's new text goes to the calls' parser as soon as it is known."""
    text, call_parser, deltas, sent_to = (
        "".join(pieces),
        CallParser(parser.call_syntax, tools),
        [],
        0,
    )
    for piece in [*pieces, None]:
        if piece is None:
            parser = parser.finished()
        else:
            parser.feed(piece)
        for span in parser.spans:
            if span.part == "tool_calls" and span.end > sent_to:
                deltas += call_parser.feed(text[max(span.start, sent_to) : span.end])
                sent_to = span.end
    calls = []
    for number, name, arguments in deltas:
        calls += [[name, ""]] if name else []
        assert number == len(calls) - 1
        calls[-1][1] += arguments
    parts = (parser.text_of(part, text) for part in ("reasoning", "answer"))
    return Reply(*parts, tuple((name, json.loads(arguments)) for name, arguments in calls))


class ScriptedChat:
    """One template on a tiny vocabulary, whose special tokens are its tags, as in the real one."""

    def __init__(self, load, folder, source):
        self._load, self._folder, self._source = load, folder, source
        self._models = 0
        self._engine = load(self._write_model([]), context=CONTEXT)
        self.tokenizer = self._engine.pair.target.tokenizer
        self.builder = PromptBuilder(self.tokenizer, source, 10**6)
        self.prompt = self.builder.build(request(reasoning="on"))
        self.dialect = self.prompt.dialect
        self.guide = Guide(self.tokenizer, self.dialect)
        self.notices = []

    def write(self, *calls, style=STYLES[0]):
        return WRITERS[self.dialect.call_syntax].write(calls, style)

    def begin_reasoning(self):
        markers = self.dialect.markers
        opening = markers.open + markers.body
        return "" if self.prompt.text.rstrip().endswith(opening) else opening

    def after_reasoning(self, thought="So."):
        """The reply up to where the answer begins, with reasoning if the model has any."""
        markers = self.dialect.markers
        if not markers or self.prompt.text.rstrip().endswith(markers.close):
            return ""
        lead = WRITERS[self.dialect.call_syntax].after_reasoning
        return self.begin_reasoning() + thought + markers.close + lead

    def constraint(self, **asked):
        self.notices = []
        return self.guide.constraint(request(**asked), self.prompt.text, self.notices)

    def blocked_at(self, reply, **asked):
        """The rest of the reply from its first token that the mask forbids, if there is one."""
        constraint, tokens = self.constraint(**asked), self.guide(reply)
        for index, token in enumerate([*tokens, self.guide.ends[0]]):
            if not constraint.mask()[token]:
                return b"".join(self.guide.tokens[one] for one in tokens[index:]).decode(
                    errors="replace"
                )
            constraint.advance(token)
        return None

    def received(self, reply, tools, **asked):
        """What a client gets, which must be the same in one piece and character by character."""
        if (rest := self.blocked_at(reply, tools=tools, **asked)) is not None:
            pytest.fail(f"{reply!r} is blocked at {rest!r}")
        whole = self.parsed([reply], tools)
        assert json.dumps(whole) == json.dumps(self.parsed(list(reply), tools))
        return whole

    def parser(self, tools):
        return ReplyParser(self.dialect.markers, self.prompt.text, self.dialect.calls, tools)

    def parsed(self, pieces, tools):
        return read_reply(self.parser(tools), tools, pieces)

    def deltas_so_far(self, unfinished, tools):
        """The arguments that a client has been sent, while the reply goes on."""
        parser = self.parser(tools)
        parser.feed(unfinished)
        deltas = CallParser(self.dialect.calls, tools).feed(
            parser.text_of("tool_calls", unfinished)
        )
        return "".join(delta.arguments for delta in deltas)

    def engine_that_says(self, reply, asked, *, with_draft=False):
        """The draft says the same, but for every seventh token."""
        prompt = self.builder.build(asked).tokens
        script = [*prompt[1:], *self.guide(reply), self.guide.ends[0]]
        flawed = [token if index % 7 else ord("}") for index, token in enumerate(script)]
        draft = self._write_model(flawed) if with_draft else None
        return self._load(self._write_model(script), draft, context=CONTEXT)

    def close(self):
        self._engine.pair.target.close()

    def _write_model(self, script):
        """A GPT-2 whose position embeddings spell the script, so that it may repeat a token."""
        self._models += 1
        writer = gguf.GGUFWriter(self._folder / f"{self._models}.gguf", "gpt2")
        tags = [tag for tag in TAG.findall(self._source) if tag[1] in "|｜" or tag.isupper()]
        controls = {tag for tag in tags if "DSML" not in tag} - set(tiny.CONTROLS)
        controls |= {text for text in ODD_CONTROLS if text in self._source}
        size = tiny.byte_vocabulary(writer, merges=MERGES, controls=sorted(controls))
        writer.add_chat_template(self._source)
        writer.add_context_length(CONTEXT)
        writer.add_block_count(1)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(WIDTH)
        writer.add_head_count(1)
        writer.add_layer_norm_eps(1e-5)
        # Each token has its own pattern of as many ones as minus ones, which a norm leaves alone.
        signs = np.tile([1.0, -1.0], (size, WIDTH // 2))
        codes = np.random.default_rng(0).permuted(signs, axis=1)
        positions = codes[[*script, *[tiny.END] * (CONTEXT - len(script))]]
        tensors = {"token_embd.weight": 0 * codes, "position_embd.weight": positions}
        tensors["output.weight"] = codes
        for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
            tensors |= {f"{name}.weight": np.ones(WIDTH), f"{name}.bias": np.zeros(WIDTH)}
        for name in ("attn_qkv", "attn_output", "ffn_up", "ffn_down"):
            rows = WIDTH * (3 if name == "attn_qkv" else 1)
            tensors[f"blk.0.{name}.weight"] = np.zeros((rows, WIDTH))
            tensors[f"blk.0.{name}.bias"] = np.zeros(rows)
        for name, values in tensors.items():
            writer.add_tensor(name, values.astype(np.float32))
        return tiny.finish(writer)
