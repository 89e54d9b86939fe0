"""What to give common clients, so that they call this server."""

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
    def any_key(self) -> str:
        return self.key or NO_KEY


class ClientSetup(NamedTuple):
    place: str  # where its text goes
    text: Callable[[Endpoint], str]


def _quoted(text: str) -> str:
    """As a string in JSON, YAML and Python alike."""
    return json.dumps(text, ensure_ascii=False)


def _fields(to: Endpoint) -> str:
    return f"Base URL: {to.base}\nAPI key: {to.any_key}\nModel: {to.model}\nContext: {to.context}"


def _python(to: Endpoint) -> str:
    return f"""from openai import OpenAI

client = OpenAI(
    base_url={_quoted(to.base)},
    api_key={_quoted(to.any_key)},
)
reply = client.chat.completions.create(
    model={_quoted(to.model)},
    messages=[{{"role": "user", "content": "Hi"}}],
)
print(reply.choices[0].message.content)"""


def _curl(to: Endpoint) -> str:
    headers = [
        "Content-Type: application/json",
        *[f"Authorization: Bearer {to.key}"] * bool(to.key),
    ]
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}]})
    lines = [
        ["curl", f"{to.base}/chat/completions"],
        *(["-H", one] for one in headers),
        ["-d", body],
    ]
    return _command(lines)


def _aider(to: Endpoint) -> str:
    flags = {
        "model": f"openai/{to.model}",
        "openai-api-base": to.base,
        "openai-api-key": to.any_key,
    }
    return _command([["aider"], *([f"--{name}={value}"] for name, value in flags.items())])


def _command(lines: list[list[str]]) -> str:
    return " \\\n  ".join(map(shlex.join, lines))


def _continue(to: Endpoint) -> str:
    return f"""models:
  - name: Draftscope
    provider: openai
    model: {_quoted(to.model)}
    apiBase: {_quoted(to.base)}
    apiKey: {_quoted(to.any_key)}
    roles: [chat, edit, apply]
    defaultCompletionOptions:
      contextLength: {to.context}"""


def _zed(to: Endpoint) -> str:
    able = {"tools": True, "images": False, "parallel_tool_calls": True, "prompt_cache_key": False}
    model = {"name": to.model, "max_tokens": to.context, "capabilities": able}
    providers = {"Draftscope": {"api_url": to.base, "available_models": [model]}}
    settings = {"language_models": {"openai_compatible": providers}}
    return json.dumps(settings, indent=2, ensure_ascii=False)


def _vim(to: Endpoint) -> str:
    key = to.key.replace("'", "''")
    return f"""let g:llama_config = {{
  \\ 'endpoint_fim': '{to.address}/infill',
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
