"""Writes a session in any of its formats."""

from pathlib import Path
from typing import Literal

from ..core.files import write_bytes
from .export_csv import to_csv
from .export_json import to_json
from .export_markdown import to_markdown
from .session import Session

Format = Literal["json", "csv", "html", "md", "png", "svg"]
FORMATS: dict[Format, str] = {
    "json": "JSON, which opens again",
    "html": "Web page with colours and charts",
    "md": "Markdown",
    "csv": "CSV, a row for each token",
    "png": "PNG of the last reply's charts",
    "svg": "SVG of the last reply's charts",
}


def format_of(path: Path) -> Format | None:
    return next((name for name in FORMATS if path.suffix.lower() == f".{name}"), None)


def export_session(session: Session, file_format: Format, path: Path) -> None:
    writers = {"json": to_json, "csv": to_csv, "md": to_markdown}
    if file_format not in writers:
        from .export_charts import to_png, to_svg  # Matplotlib is slow to import
        from .export_html import to_html

        writers = {"html": to_html, "png": to_png, "svg": to_svg}
    write_bytes(path, writers[file_format](session))
