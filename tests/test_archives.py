"""Archives resume, extend and reopen, and no mishap loses what they hold."""

import io
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from archived_runs import RUNS, STORED, Counted, X, Y, assert_same, curved
from brute_force import banzhaf_weight, coalitions, rough_game, semivalue
from properties import damage
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, StandardScaler

import apportion as ap
from apportion.core.archive.database import Database


def in_child(code, *arguments):
    prelude = "import os, sys, apportion as ap\nfrom brute_force import rough_game\n"
    command = [sys.executable, "-c", prelude + code, *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a run? #1.sqlite"


@pytest.mark.parametrize("name", RUNS)
def test_a_result_reopens_whole_and_is_reanalysed_without_its_model(name, path, tmp_path):
    result = RUNS[name](archive=path)
    assert_same(RUNS[name](archive=path), result)
    RUNS[name]().save(tmp_path / "saved")
    banzhaf = result.reanalyze(estimand="banzhaf")
    ap.load(path).save(tmp_path / "copied")
    for file in (path, tmp_path / "saved", tmp_path / "copied"):
        loaded = ap.load(file)
        assert_same(loaded, result)
        assert_same(loaded.reanalyze(estimand="banzhaf"), banzhaf)
        assert loaded.to_frame().equals(result.to_frame())
    assert len(list(tmp_path.iterdir())) == 3


def test_another_estimator_is_named_on_the_new_result(path):
    ap.solve(rough_game, 12, budget=900, estimator="permutation", archive=path)
    result = ap.load(path).reanalyze(estimand="banzhaf", estimator="surrogate")
    assert (result.manifest.estimand, result.manifest.estimator) == ("banzhaf", "surrogate")
    expected = semivalue(rough_game(coalitions(12)), banzhaf_weight())
    np.testing.assert_allclose(result.values, expected, atol=0.05)
    with pytest.raises(ap.BudgetError, match="cannot work from"):
        result.reanalyze(estimator="enumeration")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_run_resumes_to_the_same_result(path):
    code = """
calls = 0
def game(S):
    global calls
    if calls >= 100:
        print(calls, flush=True)
        os.kill(os.getpid(), 9)
    calls += len(S)
    return rough_game(S)
ap.solve(game, 20, budget=400, archive=sys.argv[1])"""
    child = in_child(code, path)
    assert child.returncode == -signal.SIGKILL
    with pytest.raises(ap.ArchiveError, match="unfinished"):
        ap.load(path)
    game = Counted(rough_game)
    assert_same(ap.solve(game, 20, budget=400, archive=path), ap.solve(rough_game, 20, budget=400))
    assert game.rows + int(child.stdout) == 404


@pytest.mark.parametrize(
    "method", [{"budget": "all"}, {"budget": 200}], ids=["enumeration", "per-draw"]
)
def test_an_interrupted_table_resumes(path, method):
    def run(model, **options):
        return ap.explain(model, X[:5], background=X[100:], **method, **options)

    whole, first, second = Counted(curved), Counted(curved, 40_000), Counted(curved)
    expected = run(whole)
    with pytest.raises(KeyboardInterrupt):
        run(first, archive=path)
    assert_same(run(second, archive=path), expected)
    assert first.rows + second.rows <= whole.rows + 2**15


@pytest.fixture(scope="module")
def unbroken():
    return ap.solve(rough_game, 10, budget=300)


@pytest.mark.parametrize("step", ["insert", "seal", "drop_result"])
def test_ctrl_c_inside_a_transaction_loses_only_that_transaction(step, unbroken, path, monkeypatch):
    earlier = ap.solve(rough_game, 10, budget=50, archive=path)
    original, calls = getattr(Database, step), count(1)

    def interrupted(database, *arguments):
        returned = original(database, *arguments)
        if step == "drop_result" or next(calls) == 3:
            raise KeyboardInterrupt
        return returned

    first, second = Counted(rough_game), Counted(rough_game)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Database, step, interrupted)
        ap.solve(first, 10, budget=300, archive=path)
    assert list(path.parent.iterdir()) == [path]
    assert_same(ap.load(path), earlier)
    stored = sum(
        len(np.load(io.BytesIO(blob))["payoffs"])
        for topic, _, _, blob, _ in damage.read_lines(path)
        if topic == "payoffs"
    )
    assert stored == 300 if step == "drop_result" else 50 < stored < 50 + first.rows - 4
    assert_same(ap.solve(second, 10, budget=300, archive=path), unbroken)
    assert second.rows == 300 - stored + 4


def test_tables_that_were_stored_in_blocks_of_another_size(path, monkeypatch):
    expected = RUNS["enumerated table"](archive=path)
    monkeypatch.setattr("apportion.estimators.enumeration.BATCH_CELLS", 1)
    assert_same(RUNS["enumerated table"](archive=path), expected)
    assert_same(ap.load(path).reanalyze(), expected.reanalyze())


def test_a_conditional_game_by_its_formula_and_then_by_draws(path):
    table = X.iloc[:, :5]
    model = LinearRegression().fit(table, Y)
    game = {"rows": table[:2], "background": table, "absence": ap.Conditional("gaussian")}
    for method in ({}, {"estimator": "enumeration", "tolerance": 0.2}, {}):
        expected = ap.explain(model, **game, **method)
        assert_same(ap.explain(model, **game, **method, archive=path), expected)
        np.testing.assert_allclose(ap.load(path).reanalyze().values, expected.values, atol=1e-12)


@pytest.mark.parametrize(
    ("estimator", "estimand"),
    [("surrogate", "shapley"), ("stratified", "shapley"), ("stratified", "banzhaf")],
)
def test_a_stopped_enumeration_is_not_taken_for_a_random_sample(
    estimator, estimand, path, monkeypatch
):
    def game(S):
        return rough_game(S) + 3.0 * S[:, 0] * S[:, -1]

    monkeypatch.setattr("apportion.estimators.surrogate.dense.MOST_FITTED", 200)
    monkeypatch.setattr("apportion.estimators.surrogate.overflow.BLOCK", 200)
    with pytest.raises(KeyboardInterrupt):
        ap.solve(Counted(game, 2000), 16, budget="all", archive=path)
    ap.solve(game, 16, budget=400, estimator="permutation", archive=path)
    result = ap.load(path).reanalyze(estimator=estimator, estimand=estimand)
    weight = [banzhaf_weight()] * (estimand == "banzhaf")
    errors = result.values - semivalue(game(coalitions(16)), *weight)
    assert np.abs(errors / result.stderr).max() < 3.5


def test_a_larger_budget_extends_an_archive(unbroken, path):
    game = Counted(rough_game)
    ap.solve(game, 10, budget=100, archive=path)
    assert_same(ap.solve(game, 10, budget=300, archive=path), unbroken)
    assert game.rows == 304
    assert ap.solve(game, 10, budget="all", archive=path).exact
    assert game.rows == 1032


def test_another_games_archive_is_refused_and_unchanged(path, tmp_path):
    ap.solve(rough_game, 7, archive=path)
    ap.explain(curved, X[:2], background=X[9:15], archive=tmp_path / "table")
    before = path.read_bytes(), (tmp_path / "table").read_bytes()

    def on_mixtures(table):
        return curved(table) + (table.x0.isin(X.x0[:2]) & ~table.x1.isin(X.x1[:2]))

    on_mixtures.__name__ = "curved"
    for run in (
        lambda: ap.solve(lambda S: rough_game(S) + S.all(1), 7, archive=path),
        lambda: ap.solve(rough_game, 8, archive=path),
        lambda: ap.solve(rough_game, 8).save(path),
        lambda: ap.explain(curved, X[:2], background=X[9:16], archive=tmp_path / "table"),
        lambda: ap.explain(curved, X[1:3], background=X[9:15], archive=tmp_path / "table"),
        lambda: ap.explain(on_mixtures, X[:2], background=X[9:15], archive=tmp_path / "table"),
    ):
        with pytest.raises(ap.ArchiveError, match="another game"):
            run()
    assert (path.read_bytes(), (tmp_path / "table").read_bytes()) == before


def test_saving_never_overwrites_the_evaluations_of_a_joined_result(path):
    def joined(budget):
        return ap.concat(
            ap.explain(curved, X[row : row + 1], background=X[9:15], budget=budget)
            for row in range(2)
        )

    result = joined(200)
    result.save(path)
    before = path.read_bytes()
    with pytest.raises(ap.ArchiveError, match="evaluations that this result lacks"):
        joined(50).save(path)
    assert path.read_bytes() == before
    for source in (result, ap.load(path)):
        source.reanalyze(estimand="banzhaf").save(path)
    assert ap.load(path).manifest.estimand == "banzhaf"


def test_saving_never_overwrites_evaluations_or_other_files(path, tmp_path):
    result = ap.solve(rough_game, 10, budget=200, archive=path)
    result.reanalyze(estimand="banzhaf").save(path)
    assert ap.load(path).manifest.estimand == "banzhaf"
    with pytest.raises(ap.ArchiveError, match="evaluations that this result lacks"):
        ap.solve(rough_game, 10, budget=50).save(path)
    notes = tmp_path / "notes.txt"
    notes.write_text("precious " * 99)
    with pytest.raises(ap.ArchiveError, match="not an archive"):
        result.save(notes)
    assert notes.read_text() == "precious " * 99


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 3", "Upgrade apportion"),
        ("PRAGMA application_id = 7", "not an apportion archive"),
        ("UPDATE entries SET row = 5 WHERE id = 2", "damaged"),
        ("DELETE FROM entries WHERE id = 1", "damaged"),
        ("DROP TABLE entries; CREATE TABLE other (x)", "damaged"),
        ("DELETE FROM entries WHERE id = 3", "removed, added or moved"),
        ("UPDATE entries SET id = 99 WHERE id = 2", "removed, added or moved"),
        (
            "INSERT INTO entries SELECT 99, topic, row, json, arrays, sha256 FROM entries "
            "WHERE id = 2",
            "copied",
        ),
        (
            "DROP TABLE entries; CREATE VIEW entries AS "
            "WITH RECURSIVE up(id) AS (SELECT 1 UNION SELECT id + 1 FROM up) SELECT * FROM up",
            "altered",
        ),
    ],
)
def test_a_newer_or_altered_file(path, statement, message):
    ap.solve(rough_game, 7, archive=path)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(statement)
    before = path.read_bytes()
    for use in (ap.load, lambda file: ap.solve(rough_game, 7, archive=file)):
        with pytest.raises(ap.ArchiveError, match=message):
            use(path)
    assert path.read_bytes() == before


def test_a_second_writer(path):
    def game(S):
        with pytest.raises(ap.ArchiveError, match="Another run is writing"):
            ap.solve(rough_game, 3, archive=path)
        return S.sum(1)

    ap.solve(game, 3, archive=path)
    np.testing.assert_allclose(ap.load(path).values, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk(path):
    code = """
import resource
ap.solve(rough_game, 6)
resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
ap.solve(rough_game, 14, budget="all", archive=sys.argv[1])"""
    assert "ArchiveError: Could not write" in in_child(code, path).stderr
    game = Counted(rough_game)
    result = ap.solve(game, 14, budget="all", archive=path)
    np.testing.assert_allclose(result.values, semivalue(rough_game(coalitions(14))), atol=1e-12)
    assert game.rows < 2**14 - 100


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(ap.ArchiveError, match="no file"):
        ap.load(tmp_path / "absent")
    for write in (ap.solve(rough_game, 6).save, lambda file: ap.solve(rough_game, 6, archive=file)):
        with pytest.raises(ap.ArchiveError, match="folder exists"):
            write(tmp_path / "absent" / "run")


@pytest.mark.parametrize("name", RUNS)
def test_files_of_format_1_still_open(name, path):
    """Never write these files again: they stand for what users have stored."""
    shutil.copy(STORED / f"{name.replace(' ', '-')}.sqlite", path)
    loaded = ap.load(path)
    for estimand, result in (
        ("shapley", loaded),
        ("banzhaf", loaded.reanalyze(estimand="banzhaf")),
    ):
        method = {} if loaded.exact or name == "conditional" else {"budget": "all"}
        fresh = RUNS[name](estimand=estimand, **method)
        slack = 4 * np.linalg.norm(result.stderr + fresh.stderr) + 1e-9
        assert np.linalg.norm(result.values - fresh.values) <= slack
        assert result.manifest.estimand == estimand


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda S: S @ np.arange(1, 9) >= 19, lambda S: S @ np.arange(1, 9) >= 30),
        (lambda S: S @ np.arange(1, 9) >= 19, lambda S: S @ np.arange(1, 9) >= 12),
        (lambda S: 1e7 + rough_game(S), lambda S: 1e7 - rough_game(S)),
        (
            lambda S: np.c_[1e6 * S.sum(1), rough_game(S)],
            lambda S: np.c_[1e6 * S.sum(1), -rough_game(S)],
        ),
    ],
    ids=["higher quota", "lower quota", "high level", "small output"],
)
def test_games_that_look_alike_are_told_apart(first, second, path):
    ap.solve(first, 8, archive=path)
    with pytest.raises(ap.ArchiveError, match="another game"):
        ap.solve(second, 8, archive=path)


@pytest.mark.parametrize(
    "models",
    [
        [make_pipeline(StandardScaler(), LinearRegression()).fit(X * k, Y) for k in (1, 2)],
        [lambda t, k=k: curved(t) + k * (t.x0 == X.x0[80]) for k in (0, 1)],
    ],
    ids=["pipelines", "one late row"],
)
def test_models_that_look_alike_are_told_apart(models, path):
    ap.explain(models[0], X[:100], background=X[-2:], archive=path)
    with pytest.raises(ap.ArchiveError, match="another game"):
        ap.explain(models[1], X[:100], background=X[-2:], archive=path)


def binned(model, cut=0):
    """Rows in one bin are alike to the parsed model, and not to the pipeline."""
    return make_pipeline(Binarizer(), model).fit(X.iloc[:, :5], cut < Y)


@pytest.mark.parametrize("scale", ["raw", "probability"])
@pytest.mark.parametrize(
    "kind", [LogisticRegression, partial(GradientBoostingClassifier, n_estimators=10)]
)
@pytest.mark.parametrize("step", [1, -1], ids=["parsed first", "named first"])
def test_every_route_shares_the_archive_of_its_game(kind, scale, step, path):
    model, other, table = binned(kind()), binned(kind(), 1), X.iloc[:, :5]
    game = {"rows": table[:3], "background": table[9:40], "scale": scale}
    methods = [{}, {"estimand": ap.Owen([[0, 1]])}, {"estimator": "enumeration"}]
    methods += [{"estimator": "per-draw"}, {"estimator": "regression"}]
    for method in [*methods[::step], {}]:
        expected = ap.explain(model, **game, **method)
        result = ap.explain(model, **game, **method, archive=path)
        assert_same(result, expected)
        np.testing.assert_allclose(ap.load(path).reanalyze().values, expected.values, atol=1e-12)
        with pytest.raises(ap.ArchiveError, match="another game"):
            ap.explain(other, **game, **method, archive=path)
    result.reanalyze(estimand="banzhaf").save(path.with_name("copy"))
    assert ap.load(path.with_name("copy")).manifest.estimand == "banzhaf"


def test_a_saved_table_is_not_taken_for_another_models(path):
    def on_mixtures(table):
        return curved(table) + (table.x0.isin(X.x0[:2]) & ~table.x1.isin(X.x1[:2]))

    on_mixtures.__name__ = on_mixtures.__qualname__ = "curved"
    ap.explain(curved, X[:2], background=X[9:15]).save(path)
    with pytest.raises(ap.ArchiveError, match="holds the payoffs"):
        ap.explain(on_mixtures, X[:2], background=X[9:15], archive=path)


@pytest.mark.parametrize("name", RUNS)
def test_a_reanalysis_is_saved_over_its_own_archive(name, path):
    result = RUNS[name](archive=path).reanalyze(estimand="banzhaf")
    result.save(path)
    assert_same(ap.load(path), result)


def test_a_stopped_extension_leaves_the_earlier_result_as_it_was(path):
    result = ap.solve(rough_game, 14, budget=100, archive=path)
    with pytest.raises(KeyboardInterrupt):
        ap.solve(Counted(rough_game, 50), 14, budget=300, archive=path)
    assert_same(ap.load(path).reanalyze(), result)


@pytest.mark.parametrize("name", ["trees", "per-draw"])
def test_arrays_too_large_for_a_row_of_sqlite_are_stored_in_pieces(name, path, monkeypatch):
    monkeypatch.setattr("apportion.core.archive.database.PIECE_BYTES", 700)
    result = RUNS[name](archive=path)
    assert_same(RUNS[name](archive=path), result)
    assert_same(ap.load(path).reanalyze(), result.reanalyze())
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT max(length(arrays)) FROM entries").fetchone() == (700,)


@pytest.mark.parametrize("name", ["enumerated game", "trees", "linear", "enumerated table"])
def test_files_of_format_1_are_still_written_to(name, path):
    shutil.copy(STORED / f"{name.replace(' ', '-')}.sqlite", path)
    result = ap.load(path).reanalyze(estimand="banzhaf")
    result.save(path)
    assert_same(ap.load(path), result)


@pytest.mark.parametrize("statement", ["PRAGMA user_version = 9", "PRAGMA journal_mode = WAL"])
def test_another_programs_database_is_not_taken_over_for_having_no_tables(statement, path):
    with closing(sqlite3.connect(path)) as database:
        database.execute(statement)
    before = path.read_bytes()
    with pytest.raises(ap.ArchiveError, match="not an apportion archive"):
        ap.solve(rough_game, 7, archive=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "method",
    [
        {},
        {"tolerance": 0.05},
        {"estimator": "regression", "budget": 60},
        {"absence": ap.Conditional("gaussian"), "tolerance": 0.2},
    ],
    ids=["enumeration", "per-draw", "sampler", "conditional"],
)
def test_a_model_that_changed_on_two_background_rows_is_refused(method, path):
    def explain(jump):
        def model(table):
            # The two changes cancel in the mean, and show on no mixture of rows.
            changed = [(table == X.iloc[row]).all(axis=1) for row in (117, 163)]
            return curved(table) + jump * changed[0] - jump * changed[1]

        return ap.explain(model, X[:2], background=X[100:], archive=path, **method)

    explain(0)
    before = path.read_bytes()
    with pytest.raises(ap.ArchiveError, match="another game"):
        explain(1)
    assert path.read_bytes() == before


def test_a_file_whose_uri_would_name_a_server(path, monkeypatch):
    result = ap.solve(rough_game, 7, archive=path)
    # What Windows gives for a file on a share. SQLite refuses any server in a URI.
    monkeypatch.setattr(type(path), "as_uri", lambda self: f"file://share{self}")
    assert_same(ap.load(path), result)


@pytest.mark.parametrize("name", RUNS)
def test_reading_format_1_leaves_it_unchanged_and_a_copy_is_reanalysed_alike(name, path, tmp_path):
    shutil.copy(STORED / f"{name.replace(' ', '-')}.sqlite", path)
    before, loaded = path.read_bytes(), ap.load(path)
    # A surrogate is fitted anew to the stored payoffs, and its model may have improved.
    slack = 3 * loaded.stderr.max() if loaded.manifest.estimator == "surrogate" else 1e-9
    np.testing.assert_allclose(loaded.reanalyze().values, loaded.values, atol=slack)
    assert path.read_bytes() == before
    for file in (tmp_path / "copy", path):
        loaded.save(file)
        assert_same(
            ap.load(file).reanalyze(estimand="banzhaf"), loaded.reanalyze(estimand="banzhaf")
        )


def test_a_games_calls_in_format_1_are_reused(path):
    shutil.copy(STORED / "enumerated-game.sqlite", path)
    game = Counted(rough_game)
    result = ap.solve(game, 7, estimand="banzhaf", archive=path)
    np.testing.assert_allclose(
        result.values, semivalue(rough_game(coalitions(7)), banzhaf_weight())
    )
    assert game.rows == 4
    assert_same(ap.load(path).reanalyze(), result)


def test_a_prompts_calls_in_format_1_are_reused(path):
    shutil.copy(STORED / "prompt.sqlite", path)
    stored = ap.load(path)
    result = RUNS["prompt"](archive=path)
    assert len(result.records) == len(stored.records) == 16
    with closing(sqlite3.connect(path)) as database:
        assert not database.execute("SELECT * FROM entries WHERE topic = 'payoffs'").fetchall()


def test_the_later_of_two_runs_over_random_draws_in_format_1_is_read(path):
    shutil.copy(STORED / "conditional.sqlite", path)
    expected, lines = ap.load(path).reanalyze(), damage.read_lines(path)
    place = [line[0] for line in lines].index("drawn-run")
    topic, row, text, blob, _ = lines[place]
    shorter = dict(np.load(io.BytesIO(blob))) | {"replicates": np.full(2, 4)}
    lines.insert(place, damage.signed(topic, row, text, damage.npz(shorter)))
    damage.write_lines(path, lines)
    assert_same(ap.load(path).reanalyze(), expected)
