"""A damaged archive gives the intact one's numbers, or is refused and left as it was."""

import io
import shutil
from functools import cache

import matplotlib.figure
import numpy as np
import pytest
from archived_runs import RUNS, STORED, assert_same
from properties import damage
from properties.seeds import seed_count

import apportion as ap


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    @cache
    def archive(name):
        path = tmp_path_factory.mktemp("intact") / "run"
        result = RUNS[name](archive=path)
        return path, result, result.reanalyze(estimand="banzhaf")

    return archive


def attempt(use, path):
    """What `use` returns, or None if it refuses the file and leaves it unchanged."""
    before = path.read_bytes()
    try:
        return use(path)
    except ap.ArchiveError:
        assert path.read_bytes() == before
        return None


def assert_same_or_refused(name, path, result, banzhaf):
    if loaded := attempt(ap.load, path):
        assert_same(loaded, result)
        assert_same(loaded.reanalyze(estimand="banzhaf"), banzhaf)
        assert repr(loaded) == repr(result) and loaded.to_frame().equals(result.to_frame())
    if resumed := attempt(lambda file: RUNS[name](archive=file), path):
        assert_same(resumed, result)
        assert_same(ap.load(path).reanalyze(estimand="banzhaf"), banzhaf)
    return loaded is None


def use_in_every_way(path):
    loaded = ap.load(path)
    repr(loaded), loaded.to_frame(), loaded.to_html(), getattr(loaded, "data", None)
    loaded.plot.bar(ax=matplotlib.figure.Figure().subplots())
    try:
        return loaded.reanalyze(), loaded.reanalyze(estimand="banzhaf")
    except (ap.BudgetError, ap.InputError):  # a manifest may name a method that is not ours
        return None


@pytest.mark.parametrize("name", RUNS)
def test_damaged_bytes(name, intact, tmp_path):
    original, *expected = intact(name)
    path, rng, refused = tmp_path / "run", np.random.default_rng(0), 0
    for _ in range(seed_count(8)):
        path.write_bytes(damage.damaged_bytes(rng, original.read_bytes()))
        refused += assert_same_or_refused(name, path, *expected)
    assert refused


@pytest.mark.parametrize("finished", [True, False], ids=["finished", "unfinished"])
@pytest.mark.parametrize("name", RUNS)
def test_entries_deleted_repeated_or_moved(name, finished, intact, tmp_path):
    original, *expected = intact(name)
    path, rng, lines = tmp_path / "run", np.random.default_rng(1), damage.read_lines(original)
    lines = [line for line in lines if finished or not line[0].startswith("result")]
    for _ in range(seed_count(5)):
        shutil.copy(original, path)
        damage.write_lines(path, damage.rearranged(rng, lines))
        assert_same_or_refused(name, path, *expected)


@pytest.mark.parametrize("name", RUNS)
def test_entries_deleted_repeated_or_moved_in_a_file_without_a_seal(name, tmp_path):
    path, rng = tmp_path / "run", np.random.default_rng(2)
    shutil.copy(STORED / f"{name.replace(' ', '-')}.sqlite", path)
    lines, expected = damage.read_lines(path), ap.load(path)
    for _ in range(seed_count(3)):
        damage.write_lines(path, damage.rearranged(rng, lines))
        if loaded := attempt(ap.load, path):
            assert_same(loaded, expected)
            attempt(use_in_every_way, path)


def faulty_versions(lines, wrong_arrays):
    """The lines, with one of each topic written wrongly under a checksum that agrees."""
    for place in {line[0]: place for place, line in enumerate(lines)}.values():
        topic, row, text, blob, _ = lines[place]
        if wrong_arrays:
            faults = [(topic, row, text, other) for other in damage.wrong_arrays(blob)]
        else:
            faults = [(topic, row, other, blob) for other in damage.wrong_json(text)]
            faults += [(topic, other, text, blob) for other in (-1, 2**62)]
        for fault in faults:
            yield [*lines[:place], damage.signed(*fault), *lines[place + 1 :]]


@pytest.mark.parametrize("wrong_arrays", [True, False], ids=["arrays", "records"])
@pytest.mark.parametrize("name", RUNS)
def test_a_faulty_writers_entries(name, wrong_arrays, intact, tmp_path):
    original, result, _ = intact(name)
    path, versions = (
        tmp_path / "run",
        list(faulty_versions(damage.read_lines(original), wrong_arrays)),
    )
    for choice in np.random.default_rng(3).permutation(len(versions))[: seed_count(6)]:
        shutil.copy(original, path)
        damage.write_as_sealed(path, versions[choice])
        attempt(use_in_every_way, path)
        resumed = attempt(lambda file: RUNS[name](archive=file), path)
        if resumed and wrong_arrays:
            assert_same(resumed, result)


def test_a_replicate_with_too_few_payoffs_is_drawn_again(intact, tmp_path):
    original, result, _ = intact("conditional")
    path, lines = shutil.copy(original, tmp_path / "run"), damage.read_lines(original)
    place = max(at for at, line in enumerate(lines) if line[0] == "payoffs")
    topic, row, text, blob, _ = lines[place]
    arrays = dict(np.load(io.BytesIO(blob)))
    arrays["count"][0] -= 1
    shorter = damage.npz(arrays | {name: arrays[name][1:] for name in ("coalitions", "payoffs")})
    lines[place] = damage.signed(topic, row, text, shorter)
    damage.write_as_sealed(path, lines)
    assert_same(RUNS["conditional"](archive=path), result)
