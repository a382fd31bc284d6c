"""Compiled kernels: their cache on disk, and the notice that they are being compiled."""

import os
import platform
import shutil
import subprocess
import sys
from importlib import import_module, invalidate_caches

import numba
import pytest

from apportion.parallel import compiled

HELPER = """
from collections import namedtuple
from apportion.parallel.compiled import inner

{name} = Point = namedtuple("{name}", "x")
SHIFT = {shift}

@inner
def scaled(x):
    return {factor} * x
"""
KERNEL = """
from apportion.parallel.compiled import allocates_nothing, kernel
from sample_helper import SHIFT, Point, scaled

@kernel
@allocates_nothing
def moved(point):
    return scaled(point.x) + SHIFT
"""


def install(folder, name="Before", factor=2, shift=0):
    folder.mkdir(exist_ok=True)
    (folder / "sample_helper.py").write_text(HELPER.format(name=name, factor=factor, shift=shift))
    (folder / "sample_kernel.py").write_text(KERNEL)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Import the kernel as a new process would. Gives its result for 3, and if it was compiled."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr("apportion.parallel.cache.user_cache_dir", lambda *_, **__: tmp_path / "me")

    def run():
        invalidate_caches()
        import_module("apportion.parallel.cache")._source_hash.cache_clear()
        module = import_module("sample_kernel")
        result = module.moved(module.Point(3)), bool(module.moved.stats.cache_misses)
        del sys.modules["sample_kernel"], sys.modules["sample_helper"]
        return result

    install(tmp_path)
    return run


@pytest.mark.parametrize(
    ("change", "result"), [({"name": "After"}, 6), ({"factor": 5}, 15), ({"shift": 1}, 7)]
)
def test_an_upgrade_of_another_file_compiles_again(run, tmp_path, change, result):
    assert (run(), run()) == ((6, True), (6, False))
    install(tmp_path, **change)
    assert run() == (result, True)


def test_a_damaged_file_is_replaced(run, tmp_path):
    run()
    (path,) = tmp_path.glob("__pycache__/*.nbc")
    path.write_bytes(path.read_bytes()[:100])
    assert (run(), run()) == ((6, True), (6, False))


def test_a_cache_is_read_where_nothing_can_be_written(run, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    run()
    for name in ("tempfile.mkdtemp", "os.mkdir"):
        monkeypatch.setattr(name, refuse)
    assert run() == (6, False)


def test_the_users_folder_serves_where_the_install_is_closed(run, tmp_path):
    (tmp_path / "__pycache__").touch()  # no folder can be made there
    assert (run(), run()) == ((6, True), (6, False))
    shutil.rmtree(tmp_path / "me")
    (tmp_path / "me").touch()
    assert (run(), run()) == ((6, True), (6, True))


def test_the_notice_comes_once(run, tmp_path, caplog):
    compiled.announce_compiling.cache_clear()
    run()
    install(tmp_path, factor=3)
    run()
    assert caplog.messages == [compiled.NOTICE]


ON_A_MACHINE = """
import sys, llvmlite.binding as llvm
llvm.get_host_cpu_name = lambda: sys.argv[1]
from sample_kernel import Point, moved
print(moved(Point(3)))
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
def test_a_cache_for_a_named_processor_survives_another_machine_path_and_date(tmp_path):
    def stderr_on(processor, folder, **settings):
        others = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
        settings["NUMBA_CACHE_DIR"] = str(tmp_path / "cache")
        command = [sys.executable, "-c", ON_A_MACHINE, processor]
        done = subprocess.run(
            command, cwd=folder, env=others | settings, capture_output=True, text=True, check=True
        )
        assert done.stdout.strip() == "6"
        return done.stderr.strip()

    build, served = tmp_path / "build", tmp_path / "served"
    install(build)
    install(served)
    os.utime(served / "sample_kernel.py", (0, 0))
    portable = {"NUMBA_CPU_NAME": "x86-64-v2", "NUMBA_CPU_FEATURES": ""}
    assert stderr_on("nehalem", build, **portable) == compiled.NOTICE
    assert stderr_on("core2", served, **portable) == ""
    assert stderr_on("core2", served) == compiled.NOTICE
