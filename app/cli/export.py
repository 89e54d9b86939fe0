"""`draftscope export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ..core.errors import InputError
from ..core.files import check_output_file, write_bytes
from ..sessions.export_json import to_json
from ..sessions.opening import open_session


def export(
    session: Annotated[Path, Argument(help="A stored .jsonl session or a JSON export.")],
    output: Annotated[Path, Option(help="The file to write.")],
    file_format: Annotated[Literal["json"], Option("--format", help="What to write.")] = "json",
) -> None:
    """Export a session."""
    check_output_file(output)
    opened = open_session(session)
    if output.exists() and session.exists() and output.samefile(session):
        raise InputError(f"{output} is the session itself. Choose another name for the export.")
    write_bytes(output, to_json(opened))
