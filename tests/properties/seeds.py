"""The seeds that properties run on. `APPORTION_SEEDS=500 pytest tests/properties` tries more."""

import os

import pytest


def seed_count(quick):
    return int(os.environ.get("APPORTION_SEEDS", quick))


def over_seeds(quick):
    return pytest.mark.parametrize("seed", range(seed_count(quick)))


def pick(rng, *options):
    return options[rng.integers(len(options))]
