"""A random table, model and game, played by brute force through the model's own output."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
from properties.estimands import assert_close, random_estimand
from properties.models import FAMILIES, in_pipeline
from properties.seeds import pick
from scipy.sparse import csr_matrix
from table_truth import payoffs

import apportion as ap

TRAINING_ROWS = 120
CONTAINERS = {
    "pandas": lambda frame: frame,
    "numpy": lambda frame: frame.to_numpy(dtype=float),
    "numpy float32": lambda frame: frame.to_numpy(dtype=np.float32),
    "polars": lambda frame: pl.DataFrame({name: frame[name].to_numpy() for name in frame}),
    "sparse": lambda frame: csr_matrix(frame.to_numpy(dtype=float)),
}


def random_column(rng, kind, count, gaps, far):
    """Training rows lie on a grid. Later ones also lie on its midpoints, where trees split, and one
    step of single or double precision to either side."""
    codes = rng.integers(-2, 4, count)
    if kind in ("category", "str"):
        texts = pd.Series(np.array(list("fbdace"))[codes]).mask(rng.random(count) < gaps)
        return texts.astype(kind), codes
    if kind in ("int64", "int8", "bool"):
        return pd.Series(codes > 0 if kind == "bool" else codes).astype(kind), codes
    later = np.arange(count) >= TRAINING_ROWS
    step, offset = pick(rng, (1, 0), (1, 0), (0.1, 0), (1e-4, 0), (1, far), (0, 1))
    grid = codes * step + offset
    values = (grid + (grid + step * later * rng.integers(2, size=count))) / 2
    precise = values.astype(pick(rng, np.float32, np.float64))
    nudged = np.nextafter(precise, rng.choice([-np.inf, np.inf], count).astype(precise.dtype))
    values = np.where(later & (rng.random(count) < 0.3), nudged, values)
    return pd.Series(values).mask(rng.random(count) < gaps).astype(kind), codes


class Case:
    """`options` are the arguments of `ap.explain` that set the game, and `games()` its payoffs."""

    def __init__(self, seed, families=tuple(FAMILIES), widths=(1, 7), references=(1, 12)):
        self.rng = rng = np.random.default_rng(seed)
        self.name = families[seed % len(families)]
        self.family = family = FAMILIES[self.name]
        self.piped = rng.random() < 0.25
        container = pick(rng, "pandas", "pandas", *list(CONTAINERS)[: 4 + family.sparse])
        self.container = container = "pandas" if self.piped else container
        self.convert = CONTAINERS[container]
        table, signal = self._random_table(
            int(rng.integers(*widths)), int(rng.integers(*references))
        )
        self.labels = self._random_labels(signal)
        self.training, self.rows = table[:TRAINING_ROWS], table[TRAINING_ROWS : TRAINING_ROWS + 3]
        self.background = table[TRAINING_ROWS + 2 :]
        self.model = self._fit()
        self.weights, self.owner = None, np.arange(table.shape[1])
        self.options = {"background": self.convert(self.background)}
        self.picked, self.raw_sign = slice(None), 1
        self.output = lambda frame, row: self.raw(frame)
        self.takes_missing = family.missing and container != "sparse"

    def _random_table(self, width, references):
        rng, family, count = self.rng, self.family, TRAINING_ROWS + 2 + references
        kinds = ["float64", "float64", "float32", "int64", "int8"]
        kinds += ["category", "str"] * self.piped + ["bool"] * (not self.piped)
        kinds += ["category"] * 2 * (family.categories and self.container == "pandas")
        dense = self.container != "sparse" or self.name in ("xgboost", "lightgbm")
        # Past 2^24, single precision merges whole numbers. A linear model's output is then noise.
        columns, codes, far = {}, [], 2**24 if family.route == "tree" else 10
        for j in range(width):
            kind = pick(rng, *kinds) if j else "int64"
            allowed = self.piped or (family.missing and dense)
            allowed &= not (kind == "category" and self.name == "catboost")
            gaps = pick(rng, 0, 0.2) * allowed
            columns[f"c{(5 * j) % 11}"], code = random_column(rng, kind, count, gaps, far)
            codes.append(code)
        codes = np.array(codes).T
        signal = (
            np.sin(codes @ rng.normal(size=(width, 2)) / 3) + (codes[:, -3:] > -1).all(1)[:, None]
        )
        return pd.DataFrame(columns), signal + rng.normal(size=signal.shape) / 10

    def _random_labels(self, signal):
        task = pick(self.rng, "number", "number", "two classes", "three classes", "two numbers")
        self.classes = {"two classes": 2, "three classes": 3}.get(task, 0)
        if self.classes:
            return signal[:, 0].argsort().argsort() * self.classes // len(signal)
        return signal if task == "two numbers" and self.family.several_targets else signal[:, 0]

    def _fit(self):
        model = self.family.build(self.rng, bool(self.classes))
        texts = list(self.training.select_dtypes(exclude=["number", "bool"]))
        if self.piped:
            numbers = [name for name in self.training if name not in texts]
            model = in_pipeline(self.rng, model, numbers, texts)
        elif self.name == "catboost" and texts:
            model.set_params(cat_features=texts, grow_policy="SymmetricTree")
        with warnings.catch_warnings(action="ignore"):
            return model.fit(self.convert(self.training), self.labels[:TRAINING_ROWS])

    def call(self, method, frame):
        return np.asarray(getattr(self.model, method)(self.convert(frame)), dtype=float)

    def raw(self, frame):
        model, table = self.model, self.convert(frame)
        if self.piped:
            model, table = model[-1], model[:-1].transform(table)
        scores = np.asarray(self.family.raw(model, table), dtype=float).reshape(len(frame), -1)
        return self.raw_sign * scores if scores.shape[1] == 1 else scores[:, self.picked]

    def probability(self, frame):
        return self.call("predict_proba", frame)[:, self.picked]

    def vary_target(self):
        width = self.classes or self.labels.ndim
        if width > 1 and self.rng.random() < 0.5:
            self.options["target"] = target = int(self.rng.integers(width))
            self.picked, self.raw_sign = [target], -1 if (self.classes, target) == (2, 0) else 1
        elif self.classes == 2:
            self.picked = [1]
        return self

    def vary_groups(self):
        width = len(self.owner)
        if width > 2 and self.rng.random() < 0.4:
            members = np.sort(self.rng.choice(width, 2, replace=False))
            named = self.container in ("pandas", "polars")
            self.options["groups"] = {
                "both": list(self.rows.columns[members] if named else members)
            }
            self.owner[members] = members[0]
            self.owner = np.unique(self.owner, return_inverse=True)[1]
        return self

    def vary_background(self):
        rng, background = self.rng, self.background
        if self.container in ("pandas", "polars"):
            background = background[rng.permutation(background.columns)]
        self.options["background"] = self.convert(background)
        if rng.random() < 0.5:
            self.weights = rng.integers(4, size=len(background)) + (np.arange(len(background)) == 0)
            self.options["background"] = ap.Background(self.convert(background), self.weights)
        return self

    def varied(self):
        return self.vary_target().vary_groups().vary_background()

    def vary_scale(self, *names):
        """Take one of the scales `names` that this model has."""
        lacking = ["probability", "log-odds", "decision"] + ["loss"] * bool(self.classes)
        lacking *= not hasattr(self.model, "predict_proba")
        name = pick(self.rng, *([name for name in names if name not in lacking] or ["raw"]))
        y = self.labels[TRAINING_ROWS : TRAINING_ROWS + len(self.rows)]
        self.options["scale"] = {"decision": ap.Decision(0.4321), "function": np.tanh}.get(
            name, name
        )
        if name == "loss":
            self.options["y"] = y
            if self.classes:
                self.options.pop("target", None)

        def prediction(frame):
            predicted = self.call("predict", frame).reshape(len(frame), -1)
            if self.classes:
                predicted = predicted == np.arange(self.classes)
            return predicted[:, self.picked]

        def loss(frame, row):
            if self.classes:
                return -np.log(self.call("predict_proba", frame)[:, y[row]].clip(1e-7))
            return (prediction(frame) - np.atleast_1d(y[row])[self.picked]) ** 2

        def log_odds(frame):
            if self.classes == 2 and self.name in ("xgboost", "linear"):
                return self.raw(frame)  # their probabilities may round to 0 or 1
            chance = self.probability(frame).clip(1e-7, 1 - 1e-7)
            return np.log(chance / (1 - chance))

        def rank(frame):
            theirs = self.raw(self.background)
            gaps = self.raw(frame)[:, None] - theirs
            above = np.where(np.abs(gaps) <= 1e-12 * np.abs(theirs).max(0), 50, 100 * (gaps > 0))
            return np.average(above, 1, self.weights)

        scales = {
            "raw": self.raw,
            "prediction": prediction,
            "probability": self.probability,
            "log-odds": log_odds,
            "rank": rank,
            "decision": lambda frame: self.probability(frame) >= 0.4321,
            "function": lambda frame: np.tanh(self.raw(frame)),
        }
        self.output = loss if name == "loss" else lambda frame, row: scales[name](frame)
        return self

    @property
    def players(self):
        return self.owner.max() + 1

    def player_names(self):
        named = self.container in ("pandas", "polars")
        names = self.rows.columns if named else range(len(self.owner))
        firsts, sizes = np.unique(self.owner, return_index=True, return_counts=True)[1:]
        return ["both" if size > 1 else names[j] for j, size in zip(firsts, sizes, strict=True)]

    def references(self, row):
        """The rows that a row's absent columns come from, and their weights."""
        return self.background, self.weights

    def games(self):
        return [
            payoffs(
                lambda frame, row=row: self.output(frame, row),
                self.rows.iloc[[row]],
                *self.references(row),
                owner=self.owner,
            )
            for row in range(len(self.rows))
        ]

    def explain(self, **method):
        return ap.explain(self.model, self.convert(self.rows), **self.options, **method)

    def check(self, kinds, **method):
        """Explain with a random estimand of these kinds, and compare with brute force."""
        estimand, of_payoffs = random_estimand(self.rng, self.players, kinds, self.player_names())
        result = self.explain(estimand=estimand, **method)
        self.compare(result, of_payoffs)
        return result

    def compare(self, result, of_payoffs):
        single = self.name in ("xgboost", "linear")
        base, rounding = assert_close(result, self.games(), of_payoffs, 2e-5 if single else 1e-9)
        np.testing.assert_allclose(np.ravel(result.base_value), base, 0, rounding)
