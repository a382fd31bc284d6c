"""Every case, by name. Importing them loads no library that a peer's script would not."""

from benchmarks.cases import features, models, outputs

CASES = {case.name: case for module in (features, models, outputs) for case in module.CASES}
