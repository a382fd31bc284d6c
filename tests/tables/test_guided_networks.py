"""Networks' own gradients as the guide: values, the choice of the route, and what is stored."""

import os
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from array_truth import normal
from torch import nn

import apportion as ap
from apportion.core.planner import LEAST_GUIDE_SHARE
from apportion.estimators.guided import guide_share
from apportion.estimators.replicates.bits import pack
from apportion.game import Batch
from apportion.models import autodiff
from apportion.tables import networks

SERIES, WIDE = normal(24, 5, 2), normal(60, 24)
IDS = np.random.default_rng(0).integers(9, size=(24, 2))


class Network(nn.Module):
    def __init__(self, kind, outputs=1):
        super().__init__()
        torch.manual_seed(0)
        self.kind, self.shops, self.head = kind, nn.Embedding(9, 1), nn.Linear(20, outputs)
        self.recurrent, self.convolution = nn.LSTM(2, 4, batch_first=True), nn.Conv1d(5, 20, 2)
        self.attention = nn.Sequential(
            nn.Linear(2, 4), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        )

    def forward(self, series, ids=None):
        if self.kind == "convolutional":
            hidden = self.convolution(series.mul_(2)).relu()  # which writes into its input
        else:
            hidden = (
                self.attention(series) if self.kind == "attention" else self.recurrent(series)[0]
            )
        scores = 5 * self.head(hidden.flatten(1))
        return scores if ids is None else scores * (1 + self.shops(ids).sum(1))


class Perceptron(nn.Module):
    def __init__(self, first=lambda x: x, last=lambda y: y, outputs=1):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(24, 16), nn.Tanh(), nn.Linear(16, outputs))
        self.first, self.last, self.rows = first, last, 0

    def forward(self, rows):
        self.rows += len(rows)
        return self.last(3 * self.layers(self.first(rows)))


def wide(model, rows=WIDE[:3], **options):
    return ap.explain(model, rows, **{"background": WIDE[30:], "tolerance": 0.1} | options)


def assert_same(first, second):
    for name in ("values", "stderr", "base_value", "prediction"):
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), atol=1e-12)


def assert_near_enumeration(model, *arrays, **options):
    rows, background = (tuple(a[span] for a in arrays) for span in (slice(6), slice(18, None)))
    rows, background = (rows, background) if arrays[1:] else (rows[0], background[0])
    options["background"] = background
    truth = ap.explain(model, rows, budget="all", **options)
    result = ap.explain(model, rows, estimator="guided", tolerance=0.05, **options)
    errors = (result.values - truth.values).reshape(6, -1)
    shares = np.linalg.norm(errors, axis=1) / np.linalg.norm(truth.values.reshape(6, -1), axis=1)
    assert truth.exact and not result.exact and result.manifest.estimator == "guided"
    assert np.sqrt(np.mean(shares**2)) < 0.06
    assert np.mean(np.abs(errors) <= 1.96 * result.stderr.reshape(6, -1) + 1e-6) >= 0.88
    np.testing.assert_allclose(result.values.sum(1), truth.values.sum(1), atol=1e-5)


@pytest.fixture
def trials(monkeypatch):
    """The share of the marginal contributions that each game's gradients accounted for."""
    shares = []

    def recorded(game):
        shares.append(guide_share(game))
        return shares[-1]

    monkeypatch.setattr("apportion.core.planner.guide_share", recorded)
    return shares


@pytest.mark.parametrize("kind", ["recurrent", "convolutional", "attention", "two inputs"])
def test_a_torch_network_gets_its_values_and_is_left_as_it_was(kind, trials):
    network = Network(kind)
    state = deepcopy(network.state_dict())
    if kind == "two inputs":
        assert_near_enumeration(network, SERIES, IDS, groups=ap.Along(1))
    else:
        assert_near_enumeration(network, SERIES)
        assert trials[0] > LEAST_GUIDE_SHARE
    assert all(module.training for module in network.modules())
    assert all(torch.equal(state[name], now) for name, now in network.state_dict().items())
    assert all(p.grad is None and p.requires_grad for p in network.parameters())


@pytest.mark.parametrize("kind", ["recurrent", "convolutional", "attention", "two inputs"])
def test_a_keras_network_gets_its_values(kind, trials):
    os.environ.setdefault("KERAS_BACKEND", "torch")
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    layers, series, ids = keras.layers, keras.Input((5, 2)), keras.Input((2,), dtype="int64")
    if kind == "attention":
        hidden = series + layers.MultiHeadAttention(2, 2, dropout=0.3)(series, series)
    else:
        is_recurrent = kind != "convolutional"
        hidden = (layers.GRU(3) if is_recurrent else layers.Conv1D(3, 2, activation="tanh"))(series)
    output = layers.Dense(2)(layers.Flatten()(hidden))
    if kind == "two inputs":
        output = output * (1 + keras.ops.sum(layers.Embedding(9, 2)(ids), axis=1))
        assert_near_enumeration(keras.Model([series, ids], output), SERIES, IDS, groups=ap.Along(1))
    else:
        assert_near_enumeration(keras.Model(series, output), SERIES, groups=ap.Along(1))
    assert trials[0] > LEAST_GUIDE_SHARE


@pytest.mark.parametrize("is_jitted", [False, True])
def test_a_jax_function_gets_its_values(is_jitted, trials):
    jax = pytest.importorskip("jax")
    weights = normal(10, 3) / 3

    def model(series, ids):
        return jax.numpy.tanh(series.reshape(len(series), -1) @ weights) * (1 + ids[:, :1] / 50)

    assert_near_enumeration(jax.jit(model) if is_jitted else model, SERIES, IDS, groups=ap.Along(1))
    assert trials[0] > LEAST_GUIDE_SHARE


@pytest.mark.parametrize(
    ("last", "outputs", "options"),
    [
        (torch.sigmoid, 1, {"scale": "log-odds"}),
        (torch.sigmoid, 1, {"scale": "loss", "y": [0, 1, 1]}),
        (nn.Softmax(1), 2, {"scale": "loss", "y": [0, 1, 1]}),
        (nn.Softmax(1), 3, {"scale": "loss", "y": [0, 1, 2]}),
        (nn.Identity(), 3, {"scale": "probability", "target": 2}),
        (nn.Identity(), 3, {"scale": np.negative, "target": [2, 0]}),
    ],
)
def test_gradients_follow_the_scale(last, outputs, options, trials):
    model = Perceptron(last=last, outputs=outputs)
    result = wide(model, estimator="guided", **options)
    other = wide(model, estimator="per-draw", **options)
    assert trials[0] > 0.8
    assert (np.abs(result.values - other.values) <= 5 * np.hypot(result.stderr, other.stderr)).all()


def test_a_wide_network_is_guided_by_default_and_takes_far_fewer_rows():
    guided, plain = Perceptron(), Perceptron()
    assert wide(guided).manifest.estimator == "guided"
    wide(plain, estimator="per-draw")
    assert guided.rows < plain.rows / 3
    plan = ap.Explainer(guided, background=WIDE[30:]).plan(WIDE[:3])
    assert plan.route == "guided" and not plan.exact and "gradients" in plan.reason


@pytest.mark.parametrize(("tolerance", "route"), [(0.3, "guided"), (0.02, "per-draw")])
def test_a_narrow_network_is_guided_where_one_ordering_for_each_draw_is_too_many(tolerance, route):
    model = Perceptron(first=lambda x: x.repeat(1, 2))
    explainer = ap.Explainer(model, background=WIDE[:, :12], tolerance=tolerance)
    assert explainer.plan(WIDE[:3, 12:]).route == route


UNGUIDED = {
    "rounding": {"first": torch.round},
    "detached": {"first": torch.Tensor.detach},
    "through NumPy": {"first": lambda x: torch.tensor(np.tanh(x.numpy()))},
    "ripples": {"last": lambda y: y + 1e-3 * torch.sin(1e5 * y)},
    "no slope": {"first": lambda x: x + (0 * x).sqrt()},
    "another output with gradients": {"last": lambda y: y + torch.is_grad_enabled()},
    "many outputs": {"outputs": 5},
}


@pytest.mark.parametrize("name", UNGUIDED)
def test_where_gradients_are_no_help_the_plain_sampler_runs(name):
    automatic, plain = Perceptron(**UNGUIDED[name]), Perceptron(**UNGUIDED[name])
    result = wide(automatic)
    np.testing.assert_array_equal(result.values, wide(plain, estimator="per-draw").values)
    assert automatic.rows <= plain.rows + 320


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (lambda rows: rows.sum(axis=1), {}),
        (Perceptron(), {"scale": ap.Decision(0)}),
        (Perceptron(), {"estimand": "shapley-interactions"}),
        (Perceptron(), {"scale": "loss-of-mean", "y": [0, 1, 2]}),
    ],
)
def test_the_route_is_refused_where_it_cannot_work(model, options):
    with pytest.raises(ap.InputError, match="guided route needs"):
        wide(model, estimator="guided", **options)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_works_where_gradients_are_switched_off(mode):
    model, expected = Perceptron(), wide(Perceptron())
    with mode():
        result = wide(model, torch.tensor(WIDE[:3]), background=torch.tensor(WIDE[30:]))
        assert not torch.is_grad_enabled()
    assert result.manifest.estimator == "guided"
    np.testing.assert_allclose(result.values, expected.values, atol=1e-5)


def test_few_rows_on_the_device_give_the_same_values(monkeypatch):
    expected = wide(Perceptron())
    monkeypatch.setattr(networks, "MOST_CELLS", 8 * 24)
    np.testing.assert_allclose(wide(Perceptron()).values, expected.values, atol=1e-5)


def test_an_accelerators_way_of_mixing_gives_the_same_values(monkeypatch):
    model, rows = Network("recurrent").double(), (SERIES[:2], IDS[:2])
    options = {"background": (SERIES[9:], IDS[9:]), "groups": ap.Along(1), "estimator": "guided"}
    expected = wide(model, rows, **options)
    monkeypatch.setattr(autodiff._Torch, "is_on_cpu", lambda self, array: False)
    assert_same(wide(model, rows, **options), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.bool])
def test_cells_of_any_type_are_mixed_where_they_are(dtype):
    array, owners = torch.tensor(4 * SERIES).to(dtype), np.arange(10) // 2
    present = np.array([[1, 0, 0, 1, 0], [0, 1, 1, 1, 0]], dtype=bool)
    lines = Batch(np.array([0, 1]), np.array([7, 5]), pack(present), 5)
    library = autodiff.autodiff_of(array)
    expected = torch.where(torch.tensor(present)[..., None], array[:2], array[[7, 5]])
    assert torch.equal(library.mixed(array, lines, library.beside(owners, array)), expected)
    # A tensor on the meta device has no data, so any step through the CPU would fail.
    away = array.to("meta")
    mixed = library.mixed(away, lines, library.beside(owners, away))
    assert mixed.is_meta and mixed.dtype == dtype and mixed.shape == expected.shape


def test_gradients_stay_on_the_device():
    series, model = torch.empty(3, 5, 2, device="meta"), Network("attention", 2).to("meta")
    library = autodiff.autodiff_of(series)
    scores, (_, (gradient,)) = library.gradients(lambda own: model(*own), [series], [0, 1])
    sums = library.sum_by(gradient.flatten(1), library.beside(np.arange(10) // 2, series), 5)
    assert scores.is_meta and sums.is_meta and sums.shape == (3, 5)


def test_batches_shrink_until_they_fit_in_the_devices_memory():
    def cramped(rows):
        if len(rows) > (5 if torch.is_grad_enabled() else 40):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return rows

    result = wide(Perceptron(first=cramped))
    np.testing.assert_allclose(result.values, wide(Perceptron()).values, atol=1e-5)


def test_a_recurrent_layer_that_cudnn_cannot_differentiate_runs_without_it():
    failures = []

    def recurrent(rows):
        if rows.requires_grad and torch.backends.cudnn.enabled:
            failures.append(len(rows))
            raise RuntimeError("cudnn RNN backward can only be called in training mode")
        return rows

    assert wide(Perceptron(first=recurrent)).manifest.estimator == "guided"
    assert len(failures) == 1 and torch.backends.cudnn.enabled


def test_a_row_that_is_its_only_reference_gets_zeros():
    result = wide(Perceptron(), WIDE[:2], background=WIDE[1:2])
    assert result.manifest.estimator == "guided" and result.converged
    assert result.values[0].all() and not result.values[1].any() and not result.stderr[1].any()


def test_a_run_is_archived_resumed_selected_and_reanalysed(tmp_path):
    path, first, second = tmp_path / "run.sqlite", Perceptron(), Perceptron()
    result = wide(first, tolerance=0.03, archive=path)
    assert_same(wide(second, tolerance=0.03, archive=path), result)
    assert second.rows < 250 < first.rows / 4
    loaded = ap.load(path)
    assert_same(loaded.reanalyze(), result)
    np.testing.assert_allclose(loaded[[2, 0, 2]].reanalyze().values, result.values[[2, 0, 2]])
    banzhaf, own = loaded.reanalyze(estimand="banzhaf"), wide(first, estimand="banzhaf")
    assert (np.abs(banzhaf.values - own.values) < 5 * np.hypot(banzhaf.stderr, own.stderr)).all()
    with pytest.raises(ap.BudgetError, match="do not determine"):
        loaded.reanalyze(estimand="shapley-interactions")
    loaded.plot.convergence(row=1)
    finer = wide(first, tolerance=0.02, archive=path)
    assert_same(ap.load(path).reanalyze(), finer)


@pytest.mark.parametrize("rows", [2, 20])
def test_an_executor_gives_the_same_values(rows):
    expected = wide(Perceptron(), WIDE[:rows])
    with ThreadPoolExecutor(2) as executor:
        result = wide(Perceptron(), WIDE[:rows], executor=executor)
    np.testing.assert_allclose(result.values, expected.values, atol=1e-5)
    assert_same(result.reanalyze(), result)
