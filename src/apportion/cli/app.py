"""The `apportion` command."""

import sys
from typing import Annotated

import typer

from apportion import __version__
from apportion.cli.demo import demo
from apportion.cli.prompt import prompt
from apportion.errors import ApportionError, InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (demo, prompt):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"apportion {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Shapley and Banzhaf attribution that names its question and states its error."""


def main() -> None:
    """Exit with 2 for bad input, and with 1 for any other error of ours."""
    try:
        app()
    except ApportionError as error:
        from apportion.solving.printing import printable

        print(f"apportion: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
