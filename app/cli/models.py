"""`draftscope models …`. The Hub's client loads slowly, so each command imports its own needs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ..core.units import format_bytes
from ..services import starter as starter_pair
from .options import Json
from .terminal import print_json, say, watching

models = Typer(help="Find, fetch and convert models.", no_args_is_help=True)


@models.command()
def starter(as_json: Json = False) -> None:
    """Fetch the starter pair if it is missing, and print its paths."""
    if missing := starter_pair.missing_models():
        ready = format_bytes(sum(model.gguf_bytes for model in missing))
        converted = format_bytes(sum(model.checkpoint_bytes for model in missing))
        say(f"Fetching {ready}, or {converted} if it must be converted. Ctrl-C cancels.")
    with watching() as (watcher, _):
        target, draft = starter_pair.fetch_starter(watcher)
    if as_json:
        print_json({"target": str(target), "draft": str(draft)})
    else:
        print(f"target: {target}\ndraft:  {draft}")


@models.command()
def convert(
    source: Annotated[str, Argument(help="A repository id, a checkpoint folder or a GGUF.")],
    output: Annotated[Path, Option(help="The GGUF to write.")],
    quant: Annotated[str, Option(help="F16, Q8_0, Q4_0, Q4_K_M and others.")] = "Q8_0",
) -> None:
    """Convert safetensors to GGUF, or requantise a GGUF."""
    from ..services import conversion

    with watching() as (watcher, _):
        conversion.convert(source, quant, output, watcher)
    print(output)
