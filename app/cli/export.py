"""`draftscope export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..protocol.errors import InputError
from ..runs.export.formats import Format, export_session, format_of
from ..runs.opening import open_session
from ..system.files import check_output_file


def export(
    session: Annotated[Path, Argument(help="A stored .jsonl session or a JSON export.")],
    output: Annotated[Path, Option(help="The file to write.")],
    file_format: Annotated[
        Format | None, Option("--format", help="Default: by the output's name, or else json.")
    ] = None,
) -> None:
    """Export a session."""
    check_output_file(output)
    opened = open_session(session)
    if output.exists() and session.exists() and output.samefile(session):
        raise InputError(f"{output} is the session itself. Choose another name for the export.")
    export_session(opened, file_format or format_of(output) or "json", output)
