"""Time every feature in Python and on the command line, beside its best peer, and print one table.

Results are merged into a JSON file, so a few cases can be run again. Models and tables are kept in
the folder APPORTION_BENCHMARKS, by default ~/.cache/apportion-benchmarks.
"""

import argparse
import json
import sys
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.cases import CASES
from benchmarks.jobs.base import CACHE
from benchmarks.timing import table
from benchmarks.timing.case import SIZES
from benchmarks.timing.runner import Runner


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", help="names of cases, such as route/path or 'model/*'")
    add("--size", choices=SIZES, help="run only this size")
    add("--no-cli", action="store_true", help="keep the stored times of commands")
    add("--no-peers", action="store_true", help="keep the stored times of peers")
    add("--cpu", action="store_true", help="count CPU time, for a busy machine")
    add("--results", type=Path, default=CACHE / "results.json", help="default: %(default)s")
    add("--table", action="store_true", help="only print the table of the stored results")
    add("--list", action="store_true", help="only print the names of the cases")
    options = parser.parse_args()
    for pattern in options.patterns:
        if not any(fnmatch(name, pattern) for name in CASES):
            parser.error(f"no case matches {pattern!r}; --list shows their names")
    return options


def main():
    options = parse()
    named = [c for c in CASES.values() if any(fnmatch(c.name, p) for p in options.patterns)]
    if options.list:
        for case in named or CASES.values():
            print(case.name + " (only when named)" * case.is_long)
        return
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    if not options.table:
        options.results.parent.mkdir(parents=True, exist_ok=True)
        with Runner(not options.no_cli, not options.no_peers, options.cpu) as runner:
            for case in named or [case for case in CASES.values() if not case.is_long]:
                records = results.setdefault(case.name, {})
                for size in [options.size] if options.size else SIZES:
                    records[size] = runner.measure(case, size, records.get(size, {}))
                    options.results.write_text(json.dumps(results, indent=1))
                    print(table.line(case, size, records), file=sys.stderr, flush=True)
    print(table.render(named or CASES.values(), results))


if __name__ == "__main__":
    main()
