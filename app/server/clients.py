"""Configuration snippets that point common clients at this server."""

import json
import shlex
from collections.abc import Callable
from typing import NamedTuple

NO_KEY = "none"  # most clients insist on one
# Codex's and OpenCode's first requests have 7,000 to 9,000 tokens, and Claude Code's is larger.
AGENT_CONTEXT = 32_768
LONGEST_REPLY = 8192


class Endpoint(NamedTuple):
    address: str
    model: str
    key: str
    context: int
    can_see: bool = False

    @property
    def base(self) -> str:
        return f"{self.address}/v1"

    @property
    def longest_reply(self) -> int:
        """Agents keep so much of the context free, and by default that could be all of it."""
        return min(LONGEST_REPLY, self.context // 4)

    @property
    def key_or_placeholder(self) -> str:
        return self.key or NO_KEY


class ClientSetup(NamedTuple):
    place: str  # tells the user where to paste the text
    text: Callable[[Endpoint], str]
    least_context: int = 0  # below this it has no room to work


def _quoted(text: str) -> str:
    """As a string in JSON, YAML, TOML and Python alike."""
    return json.dumps(text, ensure_ascii=False)


def _fields(endpoint: Endpoint) -> str:
    return f"""Base URL: {endpoint.base}
API key: {endpoint.key_or_placeholder}
Model: {endpoint.model}
Context: {endpoint.context}
Images: {"yes" if endpoint.can_see else "no"}"""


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


def _claude_code(endpoint: Endpoint) -> str:
    roles = ("MODEL", "DEFAULT_OPUS_MODEL", "DEFAULT_SONNET_MODEL", "DEFAULT_HAIKU_MODEL")
    variables = {
        "ANTHROPIC_BASE_URL": endpoint.address,
        "ANTHROPIC_AUTH_TOKEN": endpoint.key_or_placeholder,
        **{f"ANTHROPIC_{role}": endpoint.model for role in roles},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": endpoint.context,
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": endpoint.longest_reply,
        "API_TIMEOUT_MS": 3_600_000,  # a CPU can take minutes over a first prompt
    }
    return _command(
        [["env"], *([f"{name}={value}"] for name, value in variables.items()), ["claude"]]
    )


def _codex(endpoint: Endpoint) -> str:
    return f"""model = {_quoted(endpoint.model)}
model_provider = "draftscope"
model_context_window = {endpoint.context}

[model_providers.draftscope]
name = "Draftscope"
base_url = {_quoted(endpoint.base)}
wire_api = "responses"
experimental_bearer_token = {_quoted(endpoint.key_or_placeholder)}"""


def _opencode(endpoint: Endpoint) -> str:
    limit = {"context": endpoint.context, "output": endpoint.longest_reply}
    inputs = ["text", "image", "pdf"] if endpoint.can_see else ["text", "pdf"]
    model = {"limit": limit, "modalities": {"input": inputs, "output": ["text"]}}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "Draftscope",
        "options": {"baseURL": endpoint.base, "apiKey": endpoint.key_or_placeholder},
        "models": {endpoint.model: model},
    }
    settings = {"model": f"draftscope/{endpoint.model}", "provider": {"draftscope": provider}}
    return json.dumps(settings, indent=2, ensure_ascii=False)


def _continue(endpoint: Endpoint) -> str:
    return f"""models:
  - name: Draftscope
    provider: openai
    model: {_quoted(endpoint.model)}
    apiBase: {_quoted(endpoint.base)}
    apiKey: {_quoted(endpoint.key_or_placeholder)}
    roles: [chat, edit, apply]
    capabilities: [{"tool_use, image_input" if endpoint.can_see else "tool_use"}]
    defaultCompletionOptions:
      contextLength: {endpoint.context}"""


def _zed(endpoint: Endpoint) -> str:
    capabilities = {
        "tools": True,
        "images": endpoint.can_see,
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
  \\ 'endpoint_inst': '{endpoint.base}/chat/completions',
  \\ 'api_key': '{key}',
  \\ }}"""


CLIENTS = {
    "Any OpenAI client": ClientSetup("Choose its OpenAI-compatible provider.", _fields),
    "Aider": ClientSetup("In a POSIX shell, in your repository.", _aider),
    "Claude Code": ClientSetup("In a POSIX shell, in your project.", _claude_code, AGENT_CONTEXT),
    "Cline": ClientSetup("In its settings, under OpenAI Compatible.", _fields),
    "Codex": ClientSetup("At the top of ~/.codex/config.toml.", _codex, AGENT_CONTEXT),
    "Continue": ClientSetup("In its config.yaml.", _continue),
    "curl": ClientSetup("In a POSIX shell.", _curl),
    "llama.vim": ClientSetup("In your vimrc. It needs a model that fills in the middle.", _vim),
    "OpenCode": ClientSetup("In opencode.json, in your project.", _opencode, AGENT_CONTEXT),
    "Python": ClientSetup("With the openai package.", _python),
    "Zed": ClientSetup("In settings.json. Zed asks for the key; without one, type any.", _zed),
}
