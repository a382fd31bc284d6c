"""`apportion lab`: a page on which two games can be played side by side."""

from pathlib import Path
from typing import Annotated

from typer import Option

from apportion.cli.writing import check_destination
from apportion.files import write_text


def lab(out: Annotated[Path, Option(help="The page to write.")] = Path("lab.html")) -> None:
    """Write an offline page that shows, with sliders, why the game decides the credit.

    Example:

    apportion lab --out lab.html
    """
    check_destination(out, (".html", ".htm"))

    from apportion.core.printing import printable
    from apportion.plots.html import render

    write_text(render("lab.html"), out)
    print(f"Wrote {printable(str(out))}. Open it in a browser.")
