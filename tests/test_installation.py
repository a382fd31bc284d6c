"""The package as a user installs it."""

import os
import re
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import apportion as ap

ROOT = Path(__file__).parent.parent
EXTRAS = ("torch", "transformers", "xgboost", "lightgbm", "catboost", "polars", "openai")


def run(code, **options):
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert child.returncode == 0, child.stderr
    return child.stdout


def test_importing_loads_no_heavy_library():
    loaded = run("import sys, apportion; print(*sys.modules)").split()
    assert not {"numpy", "scipy", "numba", "pandas", "sklearn", *EXTRAS} & set(loaded)


def test_a_class_name_means_one_thing():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "src").rglob("*.py"))
    names = Counter(re.findall(r"^class _?(\w+)", source, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == ["Explainer"]  # also shap's name


def test_every_public_name_loads():
    assert all(getattr(ap, name) for name in ap.__all__)


def test_the_demo_runs_from_a_wheel_with_no_extras_and_nowhere_to_cache(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    # A file in place of each cache folder blocks the administrator too, as permissions do not.
    for package in list(site.rglob("__init__.py")):
        (package.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    places = {"PYTHONPATH": site, "HOME": tmp_path / "home", "XDG_CACHE_HOME": tmp_path / "home"}
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    code = f"""
import sys

class NoExtras:
    def find_spec(self, name, *_):
        if name in {EXTRAS}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoExtras())
from apportion.cli import app
print(app.__file__)
sys.argv = ["apportion", "demo"]
app.main()"""
    output = run(code, cwd=tmp_path, env=environment | {k: str(v) for k, v in places.items()})
    assert output.startswith(str(site))
    assert "route: tree | exact" in output
    assert not list(tmp_path.rglob("*.nbc"))
