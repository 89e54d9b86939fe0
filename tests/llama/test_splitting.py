"""No prompt crashes the tokenizer. A crash here ends pytest, which is a failure too."""

import gguf
import llama_cpp
import pytest

from app.gguf.header import read_header
from app.gguf.kinds import wrong_kind
from app.llama.splitting import LONGEST_RUN, LONGEST_SLOW_RUN, SLOW_RUNS
from app.llama.tokenizer import Tokenizer
from app.protocol.errors import PromptError
from tests.support import tiny
from tests.support.running import draftscope

# One name for each distinct list of patterns in llama-vocab.cpp.
PRE_TOKENIZERS = """
    default flint llama3 jais-2 dbrx deepseek-llm deepseek-v3 spark2_5 youtu deepseek-coder falcon
    starcoder gpt-2 qwen2 qwen35 bloom glm4 viking tekken tekken-num3 chameleon gpt-4o
    granite-embed-multi-97m tiny_aya kimi-k2 superbpe bailingmoe seed-coder ufakzeka grok-2 afmoe
    laguna exaone-moe gemma4 sarvam-moe mmbert minicpm5 k2-horizon soprano zonos3
""".split()  # noqa: SIM905
NOT_BYTE_LEVEL = {"gemma4", "sarvam-moe", "mmbert", "soprano"}
OVERFLOWS = 30_000  # a stack of 8 MiB holds about 26,000


@pytest.fixture
def tokenizer_of(runtime):
    loaded = []

    def tokenizer_of(path):
        parameters = llama_cpp.llama_model_default_params()
        parameters.vocab_only = True
        loaded.append(llama_cpp.llama_model_load_from_file(bytes(path), parameters))
        pre = read_header(path).text("tokenizer.ggml.pre")
        return Tokenizer(llama_cpp.llama_model_get_vocab(loaded[-1]), pre)

    yield tokenizer_of
    for model in loaded:
        llama_cpp.llama_model_free(model)


def model(tmp_path, pre, **options):
    return tiny.random_model(tmp_path / "m.gguf", values={"tokenizer.ggml.pre": pre}, **options)


@pytest.mark.parametrize("pre", PRE_TOKENIZERS)
def test_long_runs_keep_their_ids_or_are_refused(tokenizer_of, tmp_path, pre):
    tokenizer, refused = tokenizer_of(model(tmp_path, pre)), []
    for unit in ("Z", "z", "7", " ", "\n", "!", "中", "a "):
        text = f"x.{unit * (OVERFLOWS // len(unit))}1"
        try:
            tokens = tokenizer.encode(text)
        except PromptError:
            refused.append(unit)
        else:
            assert tokens == list(text.encode()) or pre in NOT_BYTE_LEVEL
    assert refused == {"deepseek-llm": [" "], "superbpe": ["7"], "tekken-num3": ["7"]}.get(pre, [])


def test_a_run_is_merged_as_a_whole(tokenizer_of, tmp_path):
    tokenizer = tokenizer_of(model(tmp_path, "gpt-4o", merges=["Z Z", "ZZ Z"]))
    pair, triple = tokenizer.size - 2, tokenizer.size - 1
    assert tokenizer.encode("Z" * 131_073) == [pair] * 65_535 + [triple]


@pytest.mark.parametrize("unit", ["Z", "\n", "a ", ",/"])
def test_the_limit_is_as_stated(tokenizer_of, tmp_path, unit):
    tokenizer, text = tokenizer_of(model(tmp_path, "exaone-moe")), unit * (LONGEST_RUN // len(unit))
    assert len(tokenizer.encode(text)) == LONGEST_RUN
    with pytest.raises(PromptError, match="limit for this model's tokenizer is 250,000"):
        tokenizer.encode(text + unit)


@pytest.mark.parametrize("pre", SLOW_RUNS)
def test_many_slow_runs_count_together_but_ordinary_text_does_not(tokenizer_of, tmp_path, pre):
    tokenizer = tokenizer_of(model(tmp_path, pre))
    assert tokenizer.encode("        x = 1234567\n" * 2000)
    with pytest.raises(PromptError, match="8,000"):
        tokenizer.encode(("7" * (LONGEST_SLOW_RUN // 2) + " " * (LONGEST_SLOW_RUN // 2)) * 5)


@pytest.mark.parametrize("name", ["llama-spm", "phi-3", "deepseek-coder"])
def test_real_vocabularies_take_long_runs(tokenizer_of, vocabularies, name):
    tokenizer = tokenizer_of(vocabularies(name))
    for unit in "Z7 \n":
        spelt = b"".join(map(tokenizer.piece, tokenizer.encode(f"a{unit * OVERFLOWS}")))
        assert spelt.decode().lstrip() == f"a{unit * OVERFLOWS}"


def test_a_character_that_sentencepiece_cannot_spell_is_refused(tokenizer_of, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "spm.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", "▁", "a", "<0xC3>", "<0xA9>"])
    tokenizer = tokenizer_of(tiny.finish(writer))
    assert tokenizer.encode("a é") == [3, 4, 3, 5, 6]
    with pytest.raises(PromptError, match="no token for 'b'"):
        tokenizer.encode("ab")


def test_a_tokenizer_that_aborts_on_a_space_is_no_language_model(tmp_path):
    assert "embedding" in wrong_kind(read_header(model(tmp_path, "whitespace")))


def test_the_command_survives_the_reported_prompt(tmp_path):
    job = ("generate", "--target", model(tmp_path, "gpt-4o"), "--prompt-file", "-", "--raw")
    assert "has 131072 tokens" in draftscope(*job, stdin=b"Z" * 131_072, status=2).stderr
