"""The `apportion` command."""

import gc
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from apportion import __version__
from apportion.cli.archives import reanalyze, show
from apportion.cli.audit import audit
from apportion.cli.cite import cite
from apportion.cli.demo import demo
from apportion.cli.explain import explain
from apportion.cli.lab import lab
from apportion.cli.options import as_option
from apportion.cli.prompt import prompt
from apportion.cli.warm_up import warm_up
from apportion.errors import ApportionError, InputError

# Typer 0.27.0 exports no base class of its usage errors.
_USAGE_ERROR: Any = typer.BadParameter.__base__

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for command in (explain, audit, prompt, cite, show, reanalyze, lab, demo, warm_up):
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
    """Shapley and Banzhaf attribution that names its question and states its error.

    Exit codes: 0 done, 1 failed, 2 bad input, 3 done but short of the tolerance.
    """


def run(arguments: Sequence[str]) -> int:
    """The exit code: 0, 2 for bad input, 3 for a tolerance not reached, 1 for any other error."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        # Files always give named columns, which a model fitted on an array takes by position.
        warnings.filterwarnings("ignore", "X (has|does not have valid) feature names")
        try:
            return (
                app(list(arguments) or ["--help"], prog_name="apportion", standalone_mode=False)
                or 0
            )
        except _USAGE_ERROR as error:
            _say(f"{error.format_message()} See --help.")
            return error.exit_code
        except ApportionError as error:
            _say(error.spelled(as_option))
            return 2 if isinstance(error, InputError) else 1


def main() -> None:
    # A name that the terminal cannot show must not end a finished run.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # The libraries make many lasting objects. Searching them for cycles, several times as they
    # load and again on exit, would take a third of a short run.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)


def _say(message: str) -> None:
    from apportion.core.printing import printable

    print(f"apportion: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
