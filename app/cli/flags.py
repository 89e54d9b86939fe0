"""The flags that several commands share. Those for settings are made from their declarations."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_origin

from typer import Option

from ..models.library import require_utf8
from ..protocol.errors import InputError
from ..protocol.requests import AUTO_PROJECTOR, well_formed
from ..protocol.settings import (
    DEFAULT_CONTEXT,
    MAX_CONTEXT,
    SETTINGS,
    KernelChoice,
    Options,
    Placement,
    assemble,
    rpc_servers,
)

AUTO_OR_NUMBER = {"draft_tokens": "auto|K", "cpu_experts": "auto|N"}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _auto_or_number(name: str, typed: str) -> int | None:
    text = typed.strip().lower()
    if text == "auto":
        return None
    if text.isdecimal():
        with suppress(ValueError):  # it has thousands of digits
            return int(text)
    raise InputError(f"{_flag(name)} is {text[:40]!r}. Give auto or a number.")


def _declared(name: str) -> tuple[Any, Any, Any]:
    """A setting's type, option and default, for Typer."""
    setting, group, kind, default = SETTINGS[name]
    text, names = setting.help or f"{setting.label}.", []
    if name in AUTO_OR_NUMBER:
        kind, default = str, "auto"
    elif get_origin(kind) is tuple:
        kind, default, text = list[str] | None, None, f"{text} Repeatable."
    elif kind is bool:
        names = [_flag(name)]  # with no --no-… twin
    elif setting.unset:
        text += f" Default: {setting.unset}."
    metavar = "HOST:PORT" if name == "rpc" else AUTO_OR_NUMBER.get(name)
    return kind, Option(*names, help=text, metavar=metavar, rich_help_panel=group), default


RpcFlag = Annotated[list[str] | None, _declared("rpc")[1]]
KernelsFlag = Annotated[KernelChoice, _declared("kernels")[1]]
ContextFlag = Annotated[
    int | None,
    Option(
        min=2, max=MAX_CONTEXT, help=f"The context to size memory for. Default: {DEFAULT_CONTEXT}."
    ),
]
JsonFlag = Annotated[bool, Option("--json", help="Print one JSON value.")]
TunedFlag = Annotated[bool, Option("--tuned", help="Use what `tune --apply` stored.")]
DRAFT_HELP = "The small model that guesses, or a head. auto takes the best in the library, or none."
PROJECTOR_HELP = "The mmproj file by which the target sees. auto finds its own; none turns it off."
_model = partial(Option, metavar="GGUF", rich_help_panel="Models")


@dataclass
class CommonFlags:
    values: dict[str, Any]  # of the settings, as typed
    target: Annotated[
        str | None, _model(help="A path or library name. Default: the starter pair.")
    ] = None
    draft: Annotated[list[str] | None, _model(help=DRAFT_HELP)] = None
    projector: Annotated[str, _model(help=PROJECTOR_HELP, metavar="GGUF|auto|none")] = (
        AUTO_PROJECTOR
    )
    system: Annotated[str | None, Option(help="A system prompt.", rich_help_panel="Reply")] = None

    def one_draft(self) -> str | None:
        if len(self.draft or ()) > 1:
            raise InputError(
                "This command takes one --draft. To compare several, use bench or tune."
            )
        return self.draft[0] if self.draft else None

    def projector_choice(self) -> str | None:
        """As a set-up holds it."""
        if (word := self.projector.strip().lower()) in (AUTO_PROJECTOR, "none"):
            return AUTO_PROJECTOR if word == AUTO_PROJECTOR else None
        if not (path := Path(self.projector).expanduser()).is_file():
            raise InputError(
                f"--projector is {self.projector!r}, which is not a file. Give the path of an "
                "mmproj file, auto or none."
            )
        return str(require_utf8(path.absolute()))

    def settings(self) -> tuple[Options, Placement]:
        values = dict(self.values)
        for name in AUTO_OR_NUMBER:
            values[name] = _auto_or_number(name, values[name])
        values["stop"] = tuple(map(well_formed, values["stop"] or ()))
        values["rpc"] = rpc_servers(values["rpc"] or ())
        options, placement = assemble(values)
        options.check()
        placement.check()
        return options, placement


def with_common_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the common flags in place of the command's first parameter."""
    _, *own = signature(command).parameters.values()
    _, *common = signature(CommonFlags).parameters.values()
    settings = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=Annotated[kind, option], default=default)
        for name in SETTINGS
        for kind, option, default in [_declared(name)]
    ]

    @wraps(command)
    def wrapper(**values: Any) -> None:
        typed = {name: values.pop(name) for name in SETTINGS}
        command(CommonFlags(typed, *(values.pop(flag.name) for flag in common)), **values)

    parameters = [*own, *common, *settings]
    wrapper.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
