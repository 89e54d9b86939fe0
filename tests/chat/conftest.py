from functools import cache

import pytest

from tests.support.call_writers import WRITERS
from tests.support.scripted_replies import ScriptedChat


@pytest.fixture(scope="session")
def chat_on(load, llama_source, tmp_path_factory):
    """Gives the `ScriptedChat` on one of the templates that llama.cpp ships."""

    @cache
    def chat_on(template):
        source = (llama_source / f"models/templates/{template}.jinja").read_text("utf-8")
        return ScriptedChat(load, tmp_path_factory.mktemp("scripted"), source)

    return chat_on


@pytest.fixture(params=WRITERS)
def chat(request, chat_on):
    """One for each call syntax."""
    chat = chat_on(WRITERS[request.param].template)
    assert chat.dialect.call_syntax == request.param
    return chat
