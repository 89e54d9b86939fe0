"""Transcribing images through HTTP, against llama-server on the same files. Contenders take turns.

python -m tests.benchmarks.vision LLAMA_SERVER MODEL MMPROJ [--draft DRAFT] [--setting NAME]...

Each turn shows every contender an image that it has not seen, and then asks a question about it.
Each figure is held against llama-server's best setting for that figure, in that turn.
"""

import base64
import io
import tempfile
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from operator import eq
from pathlib import Path
from statistics import median
from typing import NamedTuple

from app.experiments.configuration import LOOKUP_FLAGS
from app.experiments.intervals import mean_ratio
from tests.benchmarks.pages import code_screenshot, prose_page, small_dialogue
from tests.benchmarks.served import Timed, in_turns, llama_server, timed
from tests.support.serving import serving

IMAGES = {"prose": prose_page, "code": code_screenshot, "small": small_dialogue}
TASK, QUESTION = "Transcribe all the text in this image.", "What is it about?"
CONTEXT, REPLY_TOKENS, ANSWER_TOKENS = 4096, 192, 8
PEER_SETTINGS = {
    "plain": [],
    "no-fa": ["-fa", "off"],
    "ngram": ["--spec-type", "ngram-simple", *LOOKUP_FLAGS],
    "ngram-mod": ["--spec-type", "ngram-mod"],
    "draft": ["--spec-type", "draft-simple", "-md"],
}
USUAL_SETTINGS = ("plain", "ngram")


class Chat(NamedTuple):
    reply: Timed
    follow_up: Timed


FIGURES = {  # each is a time, so that less is better
    "first token": lambda chat: chat.reply.first_token_seconds,
    "generation": lambda chat: 1 / chat.reply.speed,
    "whole request": lambda chat: chat.reply.seconds,
    "follow-up's first token": lambda chat: chat.follow_up.first_token_seconds,
}


def showing(image, turn):
    """One pixel differs in every turn, so that no cache knows the image."""
    image.putpixel((turn, 0), (128, 128, 128))
    image.save(content := io.BytesIO(), "PNG")
    address = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": address}}, {"type": "text", "text": TASK}]
    return {"role": "user", "content": parts}


def chat(http, wait_until_idle, message):
    """Without `cache_prompt`, our lookup does not recall an earlier turn's transcription either."""
    reply = timed(http, [message], max_tokens=REPLY_TOKENS)
    later = [{"role": "assistant", "content": reply.text}, {"role": "user", "content": QUESTION}]
    follow_up = timed(http, [message, *later], max_tokens=ANSWER_TOKENS, cache_prompt=True)
    wait_until_idle()
    return Chat(reply, follow_up)


def start_peers(options: Namespace, running: ExitStack):
    peers, common = {}, ("--mmproj", options.projector, "-c", CONTEXT, "-np", 1)
    for name in options.setting or USUAL_SETTINGS:
        flags = [*common, *PEER_SETTINGS[name], *([options.draft] if name == "draft" else [])]
        http = running.enter_context(llama_server(options.program, options.model, *flags))
        peers[f"llama-server, {name}"] = partial(chat, http, lambda: None)
    return peers


def start_ours(options: Namespace, running: ExitStack):
    ours = {}
    common = ("--target", options.model, "--projector", options.projector, "--context", CONTEXT)
    drafts = {"ours": ()}
    if options.draft:
        drafts["ours with the draft"] = ("--draft", options.draft)
    for name, draft in drafts.items():
        home = running.enter_context(tempfile.TemporaryDirectory())
        server = running.enter_context(serving(*common, *draft, DRAFTSCOPE_HOME=home))
        server.wait_until_idle()
        ours[name] = partial(chat, server.http, server.wait_until_idle)
    return ours


def print_turn(title, found):
    ours = found["ours"].reply.text
    for name, (reply, follow_up) in sorted(found.items()):
        shared = sum(takewhile(bool, map(eq, reply.text, ours)))
        same = "" if reply.text == ours else f"; ours for {shared} characters"
        print(
            f"{title}, {name}: {reply.prompt_tokens} tokens in {reply.first_token_seconds:.2f} s, "
            f"{reply.tokens} at {reply.speed:.0f}/s, a follow-up in "
            f"{1000 * follow_up.first_token_seconds:.0f} ms{same}",
            flush=True,
        )


def print_ratios(turns, ours, peers):
    for name in ours:
        print(f"\n{name.capitalize()}, as times the speed of llama-server's best:")
        for label, figure in FIGURES.items():
            ratios = {image: [] for image in IMAGES}
            for image, found in turns:
                best = min(figure(found[peer]) for peer in peers)
                ratios[image].append(best / figure(found[name]))
            overall = mean_ratio(ratio for each in ratios.values() for ratio in each)
            by_image = ", ".join(f"{image} {median(each):.2f}" for image, each in ratios.items())
            print(f"  {label}: {overall}; {by_image}")


def compare(options: Namespace) -> None:
    turns = []
    with ExitStack() as running:
        peers, ours = start_peers(options, running), start_ours(options, running)
        contenders = peers | ours
        # Ours loads its projector at the first image, and both sides' buffers are new then.
        strip = showing(prose_page().crop((0, 0, 900, 80)), 0)
        for contender in contenders.values():
            contender(strip)
        for turn, image in enumerate([*IMAGES] * options.repeats):
            message = showing(IMAGES[image](), turn)
            found = in_turns(
                {name: partial(way, message) for name, way in contenders.items()}, turn
            )
            print_turn(image, found)
            assert len({each.reply.prompt_tokens for each in found.values()}) == 1
            assert not any(each.reply.cached_tokens for each in found.values())
            assert len({found[name].reply.text for name in ours}) == 1
            turns.append((image, found))
    print_ratios(turns, ours, peers)


def main() -> None:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    option = parser.add_argument
    for name in ("program", "model", "projector"):
        option(name, type=Path)
    option("--draft", type=Path)
    option("--setting", choices=PEER_SETTINGS, action="append", help="of llama-server")
    option("--repeats", type=int, default=2, help="of each image")
    options = parser.parse_args()
    if "draft" in (options.setting or ()) and not options.draft:
        parser.error("the setting `draft` needs --draft")
    compare(options)


if __name__ == "__main__":
    main()
