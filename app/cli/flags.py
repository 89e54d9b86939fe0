"""The flags that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from ..protocol.errors import InputError
from ..protocol.requests import (
    MAX_CONTEXT,
    KernelChoice,
    Options,
    Placement,
    Sampling,
    Speculation,
    rpc_servers,
    well_formed,
)

DEFAULT = Sampling()


def _option(panel: str, *names: str, metavar: str | None = None) -> Callable[[str], Any]:
    return lambda text: Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


_model = _option("Models", metavar="GGUF")
_text, _sampling, _drafting, _placing = map(
    _option, ("Text", "Sampling", "Speculation", "Placement")
)

ContextFlag = Annotated[
    int | None,
    Option(min=2, max=MAX_CONTEXT, help="The context to size memory for. Default: 4096."),
]
RpcFlag = Annotated[
    list[str] | None,
    _option("Placement", metavar="HOST:PORT")("An RPC server for the target. Repeatable."),
]
KernelsFlag = Annotated[
    KernelChoice,
    _placing("auto uses Draftscope's CPU kernels where they apply; stock, llama.cpp's."),
]
JsonFlag = Annotated[bool, Option("--json", help="Print one JSON value.")]


@dataclasses.dataclass
class CommonFlags:
    target: Annotated[str | None, _model("A path or library name. Default: the starter pair.")] = (
        None
    )
    draft: Annotated[list[str] | None, _model("The small model that guesses, or an mtp- file.")] = (
        None
    )
    system: Annotated[str | None, _text("A system prompt.")] = None
    raw: Annotated[bool, _option("Text", "--raw")("Skip the chat template.")] = False
    max_tokens: Annotated[int | None, _text("Default: until the reply ends.")] = None
    stop: Annotated[list[str] | None, _text("End before this text. Repeatable.")] = None
    temperature: Annotated[float, _sampling("0 is greedy.")] = DEFAULT.temperature
    top_k: Annotated[int, _sampling("0 is off.")] = DEFAULT.top_k
    top_p: Annotated[float, _sampling("1 is off.")] = DEFAULT.top_p
    min_p: Annotated[float, _sampling("0 is off.")] = DEFAULT.min_p
    repeat_penalty: Annotated[float, _sampling("1 is off.")] = DEFAULT.repeat_penalty
    seed: Annotated[int | None, _sampling("Default: random, and logged.")] = None
    speculation: Annotated[Speculation, _drafting("Which drafters may run.")] = "auto"
    draft_tokens: Annotated[
        str, _option("Speculation", metavar="auto|K")("Guesses in each round.")
    ] = "auto"
    exact: Annotated[
        bool | None,
        _option("Speculation", "--exact/--no-exact")(
            "Guarantee the tokens of no speculation. Default: where that costs nothing."
        ),
    ] = None
    context: Annotated[int | None, _placing("Tokens of prompt and reply. Default: 4096.")] = None
    threads: Annotated[int | None, _placing("Default: the usable physical cores.")] = None
    draft_threads: Annotated[int | None, _placing("Default: as the target.")] = None
    gpu_layers: Annotated[int | None, _placing("Default: as many as fit. -1 is all.")] = None
    draft_gpu_layers: Annotated[int | None, _placing("Default: as many as fit.")] = None
    rpc: RpcFlag = None
    kernels: KernelsFlag = "auto"

    def one_draft(self) -> str | None:
        if len(self.draft or ()) > 1:
            raise InputError(
                "This command takes one --draft. To compare several, use bench or tune."
            )
        return self.draft[0] if self.draft else None

    def options(self) -> Options:
        length = self.draft_tokens.strip().lower()
        if length != "auto" and not length.isdecimal():
            raise InputError(f"--draft-tokens is {self.draft_tokens!r}. Give auto or a number.")
        options = Options(
            sampling=Sampling(**self._fields_of(Sampling)),
            max_tokens=self.max_tokens,
            stop=tuple(map(well_formed, self.stop or ())),
            raw=self.raw,
            speculation=self.speculation,
            draft_tokens=None if length == "auto" else int(length),
            exact=self.exact,
        )
        options.check()
        return options

    def placement(self) -> Placement:
        fields = self._fields_of(Placement)
        fields["rpc"] = rpc_servers(self.rpc or ())
        placement = Placement(**fields)
        placement.check()
        return placement

    def _fields_of(self, kind: type[Sampling | Placement]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in kind.__struct_fields__}


def with_common_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of `Shared` in place of the command's first parameter."""
    shared = inspect.signature(CommonFlags).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        command(CommonFlags(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*own, *shared.values()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
