"""Compiled kernels on disk."""

import sys
from importlib import import_module
from pathlib import Path

SOURCE = """
from collections import namedtuple
from apportion.parallel.compiled import kernel

{name} = namedtuple("{name}", "x")

@kernel
def double(point):
    return 2 * point.x
"""


def test_a_cache_from_before_a_class_was_renamed_is_replaced(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    for name in ("Before", "After"):
        (tmp_path / "upgraded.py").write_text(SOURCE.format(name=name))
        module = import_module("upgraded")
        assert module.double(getattr(module, name)(3)) == 6
        del sys.modules["upgraded"]
        (index,) = Path(module.double.stats.cache_path).glob("*.nbi")
        assert name.encode() in index.read_bytes()
