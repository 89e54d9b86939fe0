"""Configuration snippets that point common clients at this server."""

import json
import shlex
from collections.abc import Callable
from typing import NamedTuple

NO_KEY = "none"  # most clients insist on one


class Endpoint(NamedTuple):
    address: str
    model: str
    key: str
    context: int

    @property
    def base(self) -> str:
        return f"{self.address}/v1"

    @property
    def key_or_placeholder(self) -> str:
        return self.key or NO_KEY


class ClientSetup(NamedTuple):
    place: str  # tells the user where to paste the text
    text: Callable[[Endpoint], str]


def _quoted(text: str) -> str:
    """As a string in JSON, YAML and Python alike."""
    return json.dumps(text, ensure_ascii=False)


def _fields(endpoint: Endpoint) -> str:
    return f"""Base URL: {endpoint.base}
API key: {endpoint.key_or_placeholder}
Model: {endpoint.model}
Context: {endpoint.context}"""


def _python(endpoint: Endpoint) -> str:
    return f"""from openai import OpenAI

client = OpenAI(
    base_url={_quoted(endpoint.base)},
    api_key={_quoted(endpoint.key_or_placeholder)},
)
reply = client.chat.completions.create(
    model={_quoted(endpoint.model)},
    messages=[{{"role": "user", "content": "Hi"}}],
)
print(reply.choices[0].message.content)"""


def _curl(endpoint: Endpoint) -> str:
    headers = ["Content-Type: application/json"]
    if endpoint.key:
        headers.append(f"Authorization: Bearer {endpoint.key}")
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}]})
    lines = [
        ["curl", f"{endpoint.base}/chat/completions"],
        *(["-H", header] for header in headers),
        ["-d", body],
    ]
    return _command(lines)


def _aider(endpoint: Endpoint) -> str:
    flags = {
        "model": f"openai/{endpoint.model}",
        "openai-api-base": endpoint.base,
        "openai-api-key": endpoint.key_or_placeholder,
    }
    return _command([["aider"], *([f"--{name}={value}"] for name, value in flags.items())])


def _command(lines: list[list[str]]) -> str:
    return " \\\n  ".join(map(shlex.join, lines))


def _continue(endpoint: Endpoint) -> str:
    return f"""models:
  - name: Draftscope
    provider: openai
    model: {_quoted(endpoint.model)}
    apiBase: {_quoted(endpoint.base)}
    apiKey: {_quoted(endpoint.key_or_placeholder)}
    roles: [chat, edit, apply]
    defaultCompletionOptions:
      contextLength: {endpoint.context}"""


def _zed(endpoint: Endpoint) -> str:
    capabilities = {
        "tools": True,
        "images": False,
        "parallel_tool_calls": True,
        "prompt_cache_key": False,
    }
    model = {"name": endpoint.model, "max_tokens": endpoint.context, "capabilities": capabilities}
    providers = {"Draftscope": {"api_url": endpoint.base, "available_models": [model]}}
    settings = {"language_models": {"openai_compatible": providers}}
    return json.dumps(settings, indent=2, ensure_ascii=False)


def _vim(endpoint: Endpoint) -> str:
    key = endpoint.key.replace("'", "''")
    return f"""let g:llama_config = {{
  \\ 'endpoint_fim': '{endpoint.address}/infill',
  \\ 'api_key': '{key}',
  \\ }}"""


CLIENTS = {
    "Any OpenAI client": ClientSetup("Choose its OpenAI-compatible provider.", _fields),
    "Aider": ClientSetup("In a POSIX shell, in your repository.", _aider),
    "Cline": ClientSetup("In its settings, under OpenAI Compatible.", _fields),
    "Continue": ClientSetup("In its config.yaml.", _continue),
    "curl": ClientSetup("In a POSIX shell.", _curl),
    "llama.vim": ClientSetup("In your vimrc. It needs a model that fills in the middle.", _vim),
    "Python": ClientSetup("With the openai package.", _python),
    "Zed": ClientSetup("In settings.json. Zed asks for the key; without one, type any.", _zed),
}
