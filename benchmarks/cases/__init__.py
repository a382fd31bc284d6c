"""Every case, by name. Importing them loads no library that a peer's script would not."""

from benchmarks.cases import features, models, outputs, serving

MODULES = features, models, outputs, serving
CASES = {case.name: case for module in MODULES for case in module.CASES}
