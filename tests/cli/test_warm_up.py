"""After `apportion warm-up`, nothing is left to compile."""

import subprocess
import sys

# A new process, since other tests have loaded kernels. Those on disk are not compiled again.
PROGRAM = """
import gc, importlib, pathlib, re, numba, numpy as np, apportion as ap
from apportion.cli.app import run

root = pathlib.Path(ap.__file__).parent
for path in root.rglob("*.py"):
    if re.search("^@(kernel|cancellable)", path.read_text("utf-8"), re.MULTILINE):
        importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
kernels = [k for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher]
kernels = [k for k in kernels if k.__module__.startswith("apportion")]
assert run(["warm-up"]) == 0

# A kernel that another one calls is part of that one's code.
reached = [k for k in kernels if k.signatures]
for kernel in reached:
    called = map(kernel.py_func.__globals__.get, kernel.py_func.__code__.co_names)
    reached += [k for k in called if type(k) is type(kernel) and k not in reached]
missed = [f"{k.__module__}.{k.__name__}" for k in kernels if k not in reached]
assert not missed, f"cli/exercises.py never calls {missed}"

from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

before = [len(k.signatures) for k in kernels]
X, y = load_wine(return_X_y=True, as_frame=True)
for table in (X, np.asfortranarray(X, "float32")):
    for model in (XGBClassifier(n_estimators=5), RandomForestClassifier(3, min_samples_leaf=9)):
        model.fit(table, y)
        ap.explain(model, table, background=table[::3]).reanalyze(estimand="banzhaf")
        ap.explain(model, table[:1], absence="path", target=1)
        ap.explain(model, table[:2], background=table[::9], scale="probability", tolerance=0.2)
    ap.explain(model.predict_proba, table[:1], background=table[::9], tolerance=0.2)
ap.explain(model, table[:1], background=table, absence="conditional", tolerance=0.5)
ap.explain_prompt(lambda texts: [len(t) for t in texts], "It is good. Try it. Or not.")
again = [(k.__name__, k.signatures[n:]) for k, n in zip(kernels, before) if k.signatures[n:]]
assert not again, again
"""


def test_it_reaches_every_kernel_and_other_tables_need_no_other_version(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert not list(tmp_path.iterdir())


def test_a_cache_that_cannot_be_written_is_an_error(command, monkeypatch):
    from apportion.cli.exercises import EXERCISES
    from apportion.parallel.cache import saved

    monkeypatch.setitem(EXERCISES, "games", lambda: saved.append(None))
    done = command("warm-up games")
    assert done.code == 1
    assert "NUMBA_CACHE_DIR" in done.err


def test_an_unknown_part_is_refused_before_any_work(command):
    done = command("warm-up trees forests")
    assert (done.code, done.out) == (2, "")
    assert "'forests'" in done.err
