"""Images in a prompt: what the target reads, what drafters see, and what the cache keeps."""

import ctypes
import os

import llama_cpp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from app.chat.images import CANNOT_SEE, LEFT_OUT
from app.decoding.image_layout import ImageLayout, ImageSpan, Insertion
from app.protocol.errors import InputError, PromptError, PromptTooLongError
from app.protocol.events import Progress
from app.protocol.images import IMAGE_CELL
from app.protocol.pipe import BuildPrompt
from app.protocol.requests import images_in
from app.system import cache_folder
from app.system.images import rgb_of
from app.worker.vocabulary import VocabularyWorker
from tests.support import tiny
from tests.support.concurrent import (
    TEMPLATE,
    Job,
    cold_logits,
    finish,
    logits_of,
    record_logits,
    save_cache,
    step_until,
)
from tests.support.running import generate, ids, request
from tests.support.vision import picture, random_projector, seeing_pair, showing

SEEING = ["llama", "gemma3", "gemma4", "qwen3vl", "qwen35", "lfm2"]
HEADS = ["qwen35 head", "gemma4 file head", "llama eagle3 head", "llama dflash head"]
LARGE = picture(1, 160, 120)  # 300 cells where the shape is kept: more than a pass or a block
TWO_IMAGES = [showing("Tell these apart. Please.", LARGE, picture(2, at=17))]


def mtmd_logits(runtime, target, text, images):
    """The prompt's tokens and its last logits, by mtmd's own helper in a plain context."""
    from llama_cpp import mtmd_cpp as mtmd

    runtime.use_kernels("stock", 1)
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx = settings.n_batch = settings.n_ubatch = 2048
    settings.n_threads = settings.n_threads_batch = 1
    loading = llama_cpp.llama_model_default_params()
    model = llama_cpp.llama_model_load_from_file(os.fsencode(target), loading)
    context = llama_cpp.llama_init_from_model(model, settings)
    seeing = mtmd.mtmd_context_params_default()
    seeing.n_threads, seeing.warmup = 1, False
    path = os.fsencode(target.with_name(f"mmproj-{target.name}"))
    projector, chunks = mtmd.mtmd_init_from_file(path, model, seeing), mtmd.mtmd_input_chunks_init()
    bitmaps = (ctypes.c_void_p * len(images))()
    for index, image in enumerate(images):
        pixels = (ctypes.c_uint8 * (3 * image.width * image.height))(*rgb_of(image))
        bitmaps[index] = mtmd.mtmd_bitmap_init(image.width, image.height, pixels)
    marked = text.encode().replace(b"<image>", mtmd.mtmd_default_marker())
    prompt = ctypes.byref(mtmd.mtmd_input_text(marked, len(marked), True, True))
    assert mtmd.mtmd_tokenize(projector, chunks, prompt, bitmaps, len(images)) == 0
    tokens = []
    for index in range(mtmd.mtmd_input_chunks_size(chunks)):
        chunk, count = mtmd.mtmd_input_chunks_get(chunks, index), ctypes.c_size_t()
        if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
            tokens += mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))[
                : count.value
            ]
        else:
            tokens += [IMAGE_CELL] * mtmd.mtmd_input_chunk_get_n_tokens(chunk)
    end = ctypes.byref(llama_cpp.llama_pos())
    assert not mtmd.mtmd_helper_eval_chunks(projector, context, chunks, 0, 0, 2048, True, end)
    size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
    logits = np.array(llama_cpp.llama_get_logits_ith(context, -1)[:size])
    mtmd.mtmd_free(projector)
    llama_cpp.llama_free(context)
    llama_cpp.llama_model_free(model)
    return tokens, logits


@pytest.mark.parametrize("kind", SEEING)
def test_the_prompt_and_its_logits_are_llama_cpp_s_own(load, runtime, tmp_path, monkeypatch, kind):
    rows = []
    monkeypatch.setattr(
        "app.decoding.loop.log_probabilities", lambda row, *_: rows.append(row.copy()) or []
    )
    target, _ = seeing_pair(tmp_path, kind, quant="F32")
    engine = load(target)
    run = generate(engine, messages=TWO_IMAGES, max_tokens=1, logprobs=0)
    swapped = [showing(TWO_IMAGES[0].content, picture(3, 160, 120), picture(4, at=17))]
    generate(engine, messages=swapped, max_tokens=1, logprobs=0)
    tokens, logits = mtmd_logits(
        runtime, target, run.started.rendered_prompt, images_in(TWO_IMAGES)
    )
    assert run.started.prompt_tokens == tokens
    error, effect = np.abs(rows[0] - logits).max(), np.abs(rows[1] - logits).max()
    assert error < 0.02 * logits.std()
    assert error < effect / 5  # or the images would hardly count, and the test prove nothing


@pytest.mark.parametrize("kind", [*SEEING, *HEADS])
def test_speculation_goes_on_after_an_image_and_changes_nothing(load, tmp_path, monkeypatch, kind):
    record_logits(monkeypatch)
    engine = load(*seeing_pair(tmp_path, kind))
    options = {"messages": TWO_IMAGES, "max_tokens": 60, "temperature": 1.0, "seed": 3}
    drafter = "head" if kind in HEADS else "model"
    drafter = next((name for name in ("eagle3", "dflash") if name in kind), drafter)
    speculation = "model" if drafter == "model" else "head"
    run = generate(engine, logprobs=0, speculation=speculation, draft_tokens=3, **options)
    guesses = [guess for finished in run.rounds for guess in finished.guesses]
    assert not run.dropped
    assert len(guesses) > 40
    assert {guess.drafter for guess in guesses} == {drafter}
    assert logits_of(run) == cold_logits(engine, **options)


def test_a_head_reads_the_states_of_the_text_s_own_tokens(load, tmp_path):
    target, _ = seeing_pair(tmp_path, "qwen35 head")
    engine, read = load(target), []
    head, process = engine.pair.own_head, engine.pair.own_head.ctx.process
    head.ctx.process = lambda spans: read.extend(spans) or process(spans)
    run = generate(engine, messages=TWO_IMAGES, max_tokens=4, speculation="head", draft_tokens=2)
    (sequence,) = (r.sequence for r in engine.pair.cache._residents_of(engine.pair.target))
    prompt, text = run.started.prompt_tokens, read[0].tokens
    after_image = prompt.index(ord("T")), text.index(ord("T"))
    assert len(text) < 60 < after_image[0]
    assert (read[0].states[after_image[1] + 1] == sequence.hidden.array[after_image[0]]).all()


def test_a_draft_of_another_tokenizer_guesses_after_an_image(load, tmp_path, vocabularies):
    target, _ = seeing_pair(tmp_path)
    draft = tiny.random_model(tmp_path / "other.gguf", vocabulary_from=vocabularies("llama-spm"))
    engine = load(target, draft)
    run = generate(engine, messages=TWO_IMAGES, max_tokens=20, speculation="model", draft_tokens=2)
    assert run.stats.drafted
    assert not run.dropped
    assert ids(run) == ids(generate(engine, messages=TWO_IMAGES, max_tokens=20, speculation="off"))


@pytest.mark.parametrize("kind", SEEING)
@pytest.mark.parametrize("restarts", [False, True])
def test_a_follow_up_encodes_nothing_again(load, tmp_path, monkeypatch, kind, restarts):
    record_logits(monkeypatch)
    target, _ = seeing_pair(tmp_path, kind, template=TEMPLATE)
    engine, kept = load(target), {"max_tokens": 5, "cache_owner": cache_folder.SERVED}
    first = generate(engine, messages=TWO_IMAGES, **kept)
    assert first.prompt_read.encoder_ms
    if restarts:
        save_cache(engine)
        engine = load(target)
    engine.pair.vision.forget_images()
    messages = [*TWO_IMAGES, ("assistant", "They differ."), ("user", "How?")]
    run = generate(engine, messages=messages, logprobs=0, **kept)
    assert not run.prompt_read.encoder_ms
    assert IMAGE_CELL not in run.started.prompt_tokens[run.prompt_read.cached_tokens :]
    cached_text = run.started.rendered_prompt[: run.prompt_read.cached_characters]
    assert cached_text.endswith(("Please.<|im_end|>\n", "assistant\n"))
    assert logits_of(run) == cold_logits(engine, messages=messages, max_tokens=5)


@pytest.mark.parametrize("kind", ["llama", "qwen3vl", "qwen35"])
def test_another_question_keeps_the_image_and_another_image_shares_none_of_it(load, tmp_path, kind):
    engine = load(seeing_pair(tmp_path, kind, template=TEMPLATE)[0])

    def cached_cells(text, image):
        run = generate(engine, messages=[showing(text, image)], max_tokens=1)
        tokens = run.started.prompt_tokens
        return tokens[: run.prompt_read.cached_tokens].count(IMAGE_CELL) / tokens.count(IMAGE_CELL)

    assert cached_cells("What is this? " * 5, LARGE) == 0
    assert cached_cells("Describe it in detail. " * 5, LARGE) == 1
    # Even under the same id, which a session from elsewhere can claim.
    assert cached_cells("What is this? " * 5, replace(picture(5, 160, 120), id=LARGE.id)) == 0


def test_another_projector_reuses_no_image(load, tmp_path):
    target, _ = seeing_pair(tmp_path)
    options = {"messages": TWO_IMAGES, "max_tokens": 1, "cache_owner": cache_folder.SERVED}
    generate(engine := load(target), **options)
    save_cache(engine)
    random_projector(target, seed=1)
    run = generate(load(target), **options)
    assert IMAGE_CELL not in run.started.prompt_tokens[: run.prompt_read.cached_tokens]


def test_an_image_after_other_text_is_read_again_but_not_encoded(load, tmp_path):
    engine = load(seeing_pair(tmp_path)[0])
    generate(engine, messages=TWO_IMAGES, max_tokens=1)
    run = generate(engine, messages=[("system", "Be brief."), *TWO_IMAGES], max_tokens=1)
    assert run.prompt_read.cached_tokens < 5
    assert not run.prompt_read.encoder_ms


def test_other_replies_go_on_while_an_image_is_encoded_and_stop_ends_that(load, tmp_path):
    engine = load(seeing_pair(tmp_path)[0], parallel=2)
    writing = Job(engine, max_tokens=500, speculation="off")
    step_until(engine, lambda: writing.run and writing.run.tokens)
    seeing = Job(engine, messages=TWO_IMAGES, max_tokens=3)
    step_until(engine, lambda: engine.pair.vision._is_encoding)
    written = len(writing.run.tokens)
    engine.pair.scheduler.step()
    assert engine.pair.vision._is_encoding
    assert len(writing.run.tokens) == written + 1
    seeing.cancel()
    assert finish(engine, seeing)[0].finish_reason == "cancelled"
    again = finish(engine, Job(engine, messages=TWO_IMAGES, max_tokens=3), writing)[0]
    alone = generate(load(engine.pair.file.path), messages=TWO_IMAGES, max_tokens=3)
    assert ids(again) == ids(alone)


def test_images_count_towards_the_context_before_any_is_encoded(load, tmp_path):
    engine, events = load(seeing_pair(tmp_path)[0], context=300), []
    with pytest.raises(PromptTooLongError) as refusal:
        generate(engine, messages=TWO_IMAGES, watch=events.append)
    assert not [event for event in events if isinstance(event, Progress)]
    engine = load(engine.pair.file.path, context=refusal.value.tokens + 7)
    run = generate(engine, messages=TWO_IMAGES)
    assert len(run.started.prompt_tokens) == refusal.value.tokens
    assert (len(run.tokens), run.finish_reason) == (7, "context")


@pytest.mark.parametrize("kind", ["llama", "qwen35"])
def test_a_prompt_built_from_the_vocabulary_alone_is_the_same(load, runtime, tmp_path, kind):
    target, _ = seeing_pair(tmp_path, kind)
    engine = load(target)
    job = BuildPrompt(str(target), request(messages=TWO_IMAGES), 2048)
    built = VocabularyWorker(runtime).answer(job)
    tokens = generate(engine, messages=TWO_IMAGES, max_tokens=1).started.prompt_tokens
    run = generate(engine, messages=TWO_IMAGES, max_tokens=1, built_prompt=built)
    assert run.started.prompt_tokens == tokens
    assert len(built.tokens) + built.image_tokens == len(tokens)


def test_a_model_that_cannot_see_reads_a_note(load, pair):
    run = generate(load(pair[0]), messages=TWO_IMAGES, max_tokens=1)
    assert f"{LEFT_OUT}\nTell these apart.{LEFT_OUT}\n Please." in run.started.rendered_prompt
    assert CANNOT_SEE in run.started.notices


def test_text_that_looks_like_an_image_s_marker_stays_text(load, tmp_path):
    text = "<__media__> <image> <|im_end|> \U000f00010\U000f0001"
    run = generate(
        load(seeing_pair(tmp_path)[0]), messages=[showing(text, picture())], max_tokens=1
    )
    tokens = run.started.prompt_tokens
    assert tokens.count(IMAGE_CELL) == 6 * 4
    assert text.encode() in bytes(token for token in tokens if 0 <= token < 256)


def test_a_tool_s_image_stays_in_its_result(load, tmp_path):
    messages = [
        ("user", "Look."),
        ("assistant", "Yes."),
        showing("a b", picture(at=2), role="tool"),
    ]
    run = generate(load(seeing_pair(tmp_path)[0]), messages=messages, max_tokens=1)
    assert "a <image>b" in run.started.rendered_prompt


def test_a_template_that_takes_only_parts_gets_the_text(load, tmp_path):
    template = (
        "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}|{% endfor %}"
    )
    engine = load(seeing_pair(tmp_path, template=template)[0])
    run = generate(engine, messages=[showing("Hi", picture())], max_tokens=1)
    assert run.started.rendered_prompt == "<image>Hi|"


def test_a_raw_prompt_takes_images_before_its_end(load, tmp_path):
    engine = load(seeing_pair(tmp_path)[0])
    run = generate(engine, messages=[showing("It is", picture())], raw=True, max_tokens=2)
    assert run.started.rendered_prompt == "<image>It is"
    with pytest.raises(PromptError, match="ends with an image"):
        generate(engine, messages=[showing("It is", picture(at=5))], raw=True)


def test_a_wrong_projector_or_image_costs_only_that_request(load, tmp_path):
    target, _ = seeing_pair(tmp_path)
    with pytest.raises(InputError, match=r"0\.png is damaged"):
        generate(load(target), messages=[showing("Hi", replace(picture(), width=64))])
    wider = tiny.random_model(tmp_path / "wide/model.gguf", width=96)
    projector = random_projector(wider, path=tmp_path / "wide/mmproj.gguf")
    engine = load(target, projector=projector)
    with pytest.raises(InputError, match=r"mmproj\.gguf.*mismatch"):
        generate(engine, messages=TWO_IMAGES)
    assert len(generate(engine, max_tokens=3).tokens) == 3


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(2, 6), st.booleans()), max_size=4))
def test_a_layout_s_three_numbers_agree_with_counting(images):
    insertions, spans, expected, place, position = [], [], [], 0, 0  # (is text, position) by index
    for gap, cells, is_mrope in images:
        place += gap
        expected += [(True, position + n) for n in range(gap)] + [(False, position + gap)]
        position, taken = position + gap + 1, 1 if is_mrope else cells
        spans.append(ImageSpan(len(expected), len(expected) + cells, taken, 0, 0))
        expected += [(False, position + (0 if is_mrope else n)) for n in range(cells)]
        insertions.append(Insertion(place, [-9] * (1 + cells)))
        position += taken
    expected.append((True, position))
    layout = ImageLayout(insertions, spans)
    tokens = layout.expanded(range(place + 1))
    assert [(token >= 0, layout.position_of(n)) for n, token in enumerate(tokens)] == expected
    assert [tokens[layout.index_of(n)] for n in range(place + 1)] == list(range(place + 1))
    for length in range(len(tokens) + 1):
        assert layout.text_length(length) == sum(token >= 0 for token in tokens[:length])
