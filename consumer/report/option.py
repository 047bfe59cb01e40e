"""The check on a flag that names a report's file."""

import os
from pathlib import Path

import click


def writable_report(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    """Refuse before the run what would otherwise fail, or do harm, after it."""
    if path is None:
        return None
    if str(path) == "-":
        raise click.BadParameter("name a file, such as report.html; `-` is not standard output")
    if not path.exists():
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise click.BadParameter(f"{path.parent} is not a folder that can be written to")
    elif path.is_file() and path.stat().st_size and path.suffix.lower() not in {".html", ".htm"}:
        raise click.BadParameter(f"{path} is not an HTML file, and would be overwritten")
    return path


REPORT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
