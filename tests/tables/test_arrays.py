"""Arrays of any shape are tables of their cells, with players made by axis, block, age or mask."""

from collections import namedtuple
from concurrent.futures import ProcessPoolExecutor
from dataclasses import make_dataclass
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from array_truth import assert_enumerated, normal
from brute_force import banzhaf_weight, interactions, over_orders, semivalue

import apportion as ap

X = normal(7, 4, 2).astype(float)
ROWS, BACKGROUND = X[:2], X[2:]
CELLS = np.arange(8).reshape(4, 2)
STEPS, CHANNELS = CELLS // 2, CELLS % 2
LATE = STEPS >= 2


def forecast(x):
    """(rows, 3 horizons, 2 channels), with interactions of three cells."""
    level = x[:, -1] * x[:, 0, ::-1] * x[:, 1, :1] + np.tanh(x.sum(1))
    return level[:, None] ** np.arange(1, 4)[:, None]


def first(x):
    return forecast(x)[:, 0, 0]


def explain(model=first, **options):
    return ap.explain(model, ROWS, **{"background": BACKGROUND} | options)


def check(result, owner, call=first, background=BACKGROUND, **options):
    assert_enumerated(result, call, [ROWS], [background], [owner], atol=1e-9, **options)


@pytest.mark.parametrize(
    ("groups", "owner", "players"),
    [
        (None, CELLS, ("[0, 0]", "[0, 1]", "[1, 0]")),
        (ap.Along(1), STEPS, (0, 1, 2)),
        (ap.Along(-1, names=pd.Index(["wind", "sun"])), CHANNELS, ("wind", "sun")),
        (ap.Lags(), [[0], [1], [1], [2]], ("t-3", "t-2..t-1", "t")),
        (ap.Lags(first=3, growth=1), [[0], [1], [1], [1]], ("t-3", "t-2..t")),
        (ap.Blocks((3, 1)), [[0, 1]] * 3 + [[2, 3]], ("[0:3, 0]", "[0:3, 1]", "[3:4, 0]")),
        (ap.Lags(1, 2) * ap.Along(2, "ab"), 2 * LATE + CHANNELS, ("t-3..t-2, a", "t-3..t-2, b")),
        ({"late": LATE[:, :1]}, np.where(LATE, 0, CELLS + 1), ("late", "[0, 0]")),
        ({"late": [4, 5, 6, 7], "early": ~LATE}, 1 - LATE, ("late", "early")),
        (np.array([[9], [9], [4], [9]]), [[1], [1], [0], [1]], (4, 9)),
    ],
)
def test_players_are_those_that_groups_describes(groups, owner, players):
    result = explain(groups=groups)
    check(result, owner)
    assert result.players[: len(players)] == players
    owner = np.broadcast_to(owner, (4, 2))
    shares = result.values[:, owner] / np.bincount(owner.ravel())[owner]
    np.testing.assert_allclose(result.to_array(), shares)


@pytest.mark.parametrize("shape", [(3, 4, 6), (4, 6, 3), (4, 6, 1), (4, 6)])
def test_patches_and_pixel_masks_span_an_images_colours(shape):
    pixels = np.arange(4).reshape(2, 2).repeat(2, 0).repeat(3, 1)
    images, owner = normal(3, *shape), pixels[..., None] if shape[:2] == (4, 6) != shape else pixels

    def model(x):
        return np.sin(x.reshape(len(x), -1).astype(float).sum(1))

    for groups in (ap.Blocks((2, 3)), pixels):
        result = ap.explain(model, images[:1], background=images[1:], groups=groups)
        assert_enumerated(result, model, [images[:1]], [images[1:]], [owner])


def test_a_table_takes_windows_too():
    frame = pd.DataFrame(X[..., 0], columns=list("abcd"))
    result = ap.explain(lambda t: t.prod(axis=1), frame[:2], background=frame, groups=ap.Lags())
    owner, cells = np.array([0, 1, 1, 2]), [frame.to_numpy()]
    assert_enumerated(result, lambda x: x.prod(1), [cells[0][:2]], cells, [owner])
    assert result.manifest.details["groups"]["t-2..t-1"] == ["b", "c"]
    np.testing.assert_allclose(result.to_array(), result.values[:, owner] / [1, 2, 2, 1])


def test_owen_values_nest_players_in_coarser_groups():
    def owen(game):
        late = lambda order: np.ptp([order.index(step) for step in (2, 3)]) == 1  # noqa: E731
        return over_orders(game, lambda o: late(o) and abs(o.index(0) - o.index(1)) == 1)

    estimand = ap.Owen(ap.Lags(first=2))
    check(explain(groups=ap.Along(1), estimand=estimand), STEPS, estimate=owen)
    check(explain(groups=ap.Along(1)).reanalyze(estimand=estimand), STEPS, estimate=owen)
    with pytest.raises(ap.InputError, match="player 0 has cells in several"):
        explain(groups=ap.Along(2), estimand=estimand)
    with pytest.raises(ap.InputError, match="only for the cells"):
        ap.solve(lambda S: S.sum(1), 3, estimand=estimand)


def test_earlier_windows_are_credited_first():
    def in_turn(game):
        return over_orders(game, lambda order: set(order[:2]) == {0, 1})

    estimand = ap.AsymmetricShapley(ap.Lags(first=2))
    check(explain(groups=ap.Along(1), estimand=estimand), STEPS, estimate=in_turn)


def test_inputs_under_one_key_share_their_players():
    Batch = namedtuple("Batch", "history shop seen")
    given = Batch(X, np.arange(7), X[..., 0] > -0.5)

    def model(batch):
        return first(batch.history * batch.seen[..., None]) * (1 + batch.shop)

    rows, shared = Batch(*(array[:2] for array in given)), ("history", "seen")
    explainer = ap.Explainer(model, background=given, groups={shared: ap.Along(1)})
    result, owners = explainer(rows), [STEPS, np.array(4), np.arange(4)]
    assert_enumerated(result, lambda *arrays: model(Batch(*arrays)), rows, given, owners)
    assert result.players[3:] == ("history+seen[3]", "shop")
    lone = explainer(Batch(*(array[1] for array in given)))
    np.testing.assert_allclose(lone.values, result.values[1:])
    np.testing.assert_allclose(result.to_array().seen, result.values[:, :4] / 3)
    owen = result.reanalyze(estimand=ap.Owen({shared: ap.Lags(first=2)}))
    lists = ap.Owen([[0, 1], [2, 3]])
    np.testing.assert_allclose(owen.values, result.reanalyze(estimand=lists).values)
    for groups, message in [
        ({shared: ap.Along(-1)}, "2 and 4 players"),
        ({shared: ap.Along(1), "seen": ap.Lags()}, "named once"),
    ]:
        with pytest.raises(ap.InputError, match=message):
            ap.explain(model, rows, background=given, groups=groups)


def test_other_estimands_and_absence_rules():
    steps = {"groups": ap.Along(1)}
    check(explain(estimand="shapley-interactions", **steps), STEPS, estimate=interactions)
    banzhaf = lambda game: semivalue(game, banzhaf_weight())  # noqa: E731
    check(explain(estimand="banzhaf", **steps), STEPS, estimate=banzhaf)
    check(explain(absence="mean", **steps), STEPS, background=BACKGROUND.mean(0)[None])
    check(explain(absence=ap.Local(5), **steps), STEPS)
    filled = lambda x: first(np.nan_to_num(x, nan=2))  # noqa: E731
    result = explain(filled, absence="missing", background=None, **steps)
    check(result, STEPS, background=np.full((1, 4, 2), 2.0))


@pytest.mark.parametrize("absence", ["interventional", "conditional"])
def test_a_known_population_lists_the_cells(absence):
    options = {"background": ap.Gaussian(np.arange(8), np.eye(8)), "groups": ap.Along(2)}
    result = explain(lambda x: x.sum((1, 2)), absence=absence, **options)
    np.testing.assert_allclose(result.values, (ROWS - CELLS).sum(1), atol=1e-6)


def test_a_users_rule_gets_arrays():
    class Reversed:
        name = "reversed"

        def replacements(self, row, present, background):
            assert row.shape == (1, 4, 2)
            return background[:, ::-1]

    check(explain(absence=Reversed(), groups=ap.Along(1)), STEPS, background=BACKGROUND[:, ::-1])


def test_a_causal_order_names_groups_of_cells():
    rule = ap.Causal(["wind", "sun"], method="gaussian")
    wind = np.random.default_rng(0).normal(size=(300, 2, 1))
    options = {"background": wind.repeat(2, 2), "groups": ap.Along(2, ["wind", "sun"])}
    result = ap.explain(lambda x: x[:, 0, 1], np.full((1, 2, 2), 2.0), absence=rule, **options)
    np.testing.assert_allclose(result.values, [[1, 1]], atol=0.1)


def test_each_input_keeps_its_type_and_the_background_is_matched_by_key():
    given = {"pixels": np.arange(24, dtype=np.uint8).reshape(3, 2, 4), "id": np.array([2, 0, 1])}
    given["flags"] = np.eye(3, 2, dtype=bool)
    table = np.array([1.0, -2.0, 5.0])

    def model(pixels, id, flags):
        assert (pixels.dtype, flags.dtype, id.ndim) == (np.uint8, bool, 1)
        return pixels.max((1, 2)) * table[id] + flags[:, 0]

    rows = {key: array[:1] for key, array in given.items()}
    options = {"background": dict(reversed(given.items())), "groups": {"pixels": ap.Blocks(())}}
    result = ap.explain(model, rows, **options)
    owners = [0, np.array(1), np.array([2, 3])]
    assert_enumerated(result, model, [*rows.values()], [*given.values()], owners)
    assert result.players == ("pixels", "id", "flags[0]", "flags[1]")
    assert {key: a.shape for key, a in result.to_array().items()} == {
        key: a.shape for key, a in rows.items()
    }
    assert ap.explain(model, rows, absence="mean", **options).base_value == 15 * table[0]


@pytest.mark.parametrize(
    ("target", "columns", "outputs"),
    [
        (None, range(6), ("[0, 0]", "[0, 1]")),
        (1, [2, 3], ("[1, 0]", "[1, 1]")),
        ((-1, 0), [4], ("[2, 0]",)),
        (np.s_[:, 1], [1, 3, 5], ("[0, 1]", "[1, 1]")),
        (np.array([2, 0, 2]), [4, 5, 0, 1], ("[2, 0]", "[2, 1]")),
        ([(2, 1), (0, 1)], [5, 1], ("[2, 1]", "[0, 1]")),
        ({"soon": (0, 0), "late": (2, 0)}, [0, 4], ("soon", "late")),
    ],
)
def test_a_forecasts_horizons_are_outputs(target, columns, outputs):
    result = explain(forecast, target=target, groups=ap.Along(1))
    check(result, STEPS, lambda x: forecast(x).reshape(-1, 6)[:, columns])
    assert result.outputs[:2] == outputs
    assert result.to_array().shape == (2, 4, 2, len(columns))[: 3 + (len(columns) > 1)]


@pytest.mark.parametrize(("target", "columns"), [(-1, [2]), (slice(1, None), [1, 2])])
def test_horizons_on_one_axis_are_indexed_as_in_python(target, columns):
    result = explain(lambda x: forecast(x)[..., 0], target=target, groups=ap.Along(1))
    check(result, STEPS, lambda x: forecast(x)[:, columns, 0])
    assert result.outputs == tuple(columns)


@pytest.mark.parametrize("kind", [dict, make_dataclass("Output", ["level", "path", "note"])])
def test_several_outputs_are_named_by_their_keys(kind):
    def model(x):
        return kind(level=first(x), path=forecast(x)[..., 1], note=None)

    assert explain(model).outputs == ("level", "path[0]", "path[1]", "path[2]")
    check(explain(model, target=("path", 2)), CELLS, lambda x: forecast(x)[:, 2, 1])


def test_a_survival_curves_times_are_outputs():
    times, table = np.array([1.0, 2.5, 7.0]), X[:, 0]

    def survival(x, times=times):
        return np.exp(-np.exp(x.prod(1))[:, None] * times / 9)

    class Curve:
        x = times

        def __init__(self, y):
            self.y = y

        def __call__(self, at):
            return self.y[times.searchsorted(at, "right") - 1]

    class Model:
        def predict_survival_function(self, x):
            return np.array(list(map(Curve, survival(x))))

        def predict_surv_df(self, x):
            return pd.DataFrame(survival(x).T, times)

    def outputs_of(method, at, **options):
        result = ap.explain(method, table[:3], background=table, **options)
        assert_enumerated(result, lambda x: survival(x, at), [table[:3]], [table], [np.arange(2)])
        return result.outputs

    assert outputs_of(Model().predict_survival_function, times) == (1, "2.5", 7)
    assert outputs_of(Model().predict_survival_function, times[1:2], target=5) == (5,)
    assert outputs_of(Model().predict_surv_df, times[1:], target=[2.5, 7]) == ("2.5", 7)


def test_an_audit_needs_a_table():
    with pytest.raises(ap.InputError, match="needs a table"):
        ap.audit(first, ROWS, background=BACKGROUND)


def two_inputs(series, static):
    return first(series) * static[:, 0]


def test_arrays_are_archived_resumed_selected_and_sent_to_workers(tmp_path):
    rows, background = ({"series": x, "static": x[:, 0] + 1} for x in (ROWS, BACKGROUND))
    groups = {"series": ap.Lags() * ap.Along(2, "ab")}
    options = {"background": background, "groups": groups, "budget": 60}
    result = ap.explain(two_inputs, rows, archive=tmp_path / "run", **options)
    loaded = ap.load(tmp_path / "run")
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        sent = ap.explain(two_inputs, rows, executor=pool, **options)
    resumed = ap.explain(two_inputs, rows, archive=tmp_path / "run", **options)
    for other in (loaded, loaded.reanalyze(), sent, resumed, ap.concat([loaded[0], result[1]])):
        np.testing.assert_allclose(other.to_array()["series"], result.to_array()["series"])
    names = {0: ["t-3", "t-2", "t-1", "t"], 1: ["a", "b"]}
    assert not result.exact and loaded.cell_players.axis_names == (names, {})
    moved = options | {"groups": {"series": ap.Lags(growth=1.4) * ap.Along(2, "ab")}}
    with pytest.raises(ap.ArchiveError):
        ap.explain(two_inputs, rows, archive=tmp_path / "run", **moved)


def test_other_masks_of_the_same_names_are_another_question(tmp_path):
    one, other = ({"a": mask, "b": ~mask} for mask in (LATE, CHANNELS == 0))
    result = explain(groups=one, archive=tmp_path / "run")
    with pytest.raises(ap.ArchiveError):
        explain(groups=other, archive=tmp_path / "run")
    with pytest.raises(ap.InputError, match="shapes and masks"):
        ap.concat([result, explain(groups=other)])


def test_a_large_image_reaches_the_model_in_small_batches_and_leaves_a_small_manifest():
    image, sizes = np.ones((1, 3, 224, 224), np.float32), []

    def model(x):
        sizes.append(len(x))
        return x[:, :, 16:32, :24].sum((1, 2, 3))

    cheap = {"estimand": "leave-one-out"}
    result = ap.explain(model, image, background=0 * image, groups=ap.Blocks((16, 16)), **cheap)
    assert result.values[0].nonzero()[0].tolist() == [14, 15]
    assert result.values[0, 14:16].tolist() == pytest.approx([768, 384])
    assert max(sizes) < 32 and len(result.manifest.model_dump_json()) < 20_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"background": BACKGROUND[0]}, r"background has shape \(rows, 2\)"),
        ({"background": BACKGROUND.reshape(5, 2, 4)}, r"has shape \(rows, 2, 4\)"),
        ({"background": (BACKGROUND, ROWS)}, "one length"),
        ({"background": BACKGROUND.astype(complex)}, "real numbers"),
        ({"background": np.full((1, 4, 2), 2**60)}, r"2\*\*53"),
        ({"background": BACKGROUND[:0]}, "empty"),
        ({"background": {}}, "shapes"),
        ({"background": (BACKGROUND, None)}, "Input 1 must be a plain array"),
        ({"groups": ap.Along(0)}, "Axis 0 counts the rows"),
        ({"groups": ap.Along(2, "abc")}, "3 names"),
        ({"groups": ap.Along(2, "aa")}, "'a' repeats"),
        ({"groups": ap.Blocks((1, 1, 1))}, "more axes"),
        ({"groups": {"a": LATE, "b": CHANNELS == 0}}, "overlap"),
        ({"groups": {"a": np.ones(3, bool)}}, "do not fit"),
        ({"groups": {"a": STEPS > 9}}, "no cell"),
        ({"groups": "time"}, "groups must be"),
        ({"model": forecast, "target": (3, 0)}, r"outside .* \(3, 2\)"),
        ({"model": forecast, "target": [0, (0, 1)]}, "each pick another"),
        ({"model": lambda x: {"a": x, "b": x}, "target": "c"}, "outputs are 'a', 'b'"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ap.InputError, match=message):
        explain(**options)
