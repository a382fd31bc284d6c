"""Each route, sampler, game, scale and estimand.

Unless a case says otherwise, it explains XGBoost's 100 trees of depth 6 over 18 columns, against
100 background rows.
"""

from functools import partial

import apportion as ap
from benchmarks.jobs import data, models
from benchmarks.jobs.games import Solve
from benchmarks.jobs.tables import Explain, Spelled
from benchmarks.peers import games, opaque, trees
from benchmarks.timing.case import Basis, Case

LONG_RUN = {"budget": 8000}
TWO_CLASSES = partial(data.numbers, classes=2)
SHORTCUT, CALLED = (trees.shap_rescaled, Basis.DEFAULTS), (opaque.shap_permutation, Basis.ERROR)
THIRDS = [[f"x{column}" for column in range(start, start + 6)] for start in (0, 6, 12)]


def explain(name, rows, peers=(), basis=Basis.EXACT, **job):
    return Case(name, partial(Explain, **job), rows, peers=peers, basis=basis)


def sampler(name, *peers, calls=2000, **job):
    return Case(f"sampler/{name}", partial(Solve, 30, **job), calls, "calls", peers, Basis.CALLS)


def drawn(name, absence, *peers):
    job = {"fit": models.lightgbm, "table": data.normal, "background": 1000, "tolerance": 0.1}
    job |= {"reference": {"tolerance": 0.01}} if peers else {}
    return explain(f"game/{name}", 10, peers, Basis.ERROR, absence=absence, **job)


def conditional(method, *peers):
    words = ["--absence", "conditional", "--sampler", method]
    return drawn(f"conditional-{method}", Spelled(lambda: ap.Conditional(method), words), *peers)


def scale(name, option=None, fit=models.xgboost):
    job = {"fit": fit, "table": TWO_CLASSES, "scale": option or name, "reference": LONG_RUN}
    return explain(f"scale/{name}", 10, [opaque.shap_permutation], Basis.ERROR, **job)


def probability(name, small, unit, peer, basis, fit=models.xgboost, rows=20, **fixed):
    """`unit` is "rows", "background rows" or "columns". The others are `fixed`, or as usual."""

    def job(amount):
        sizes = {"rows": rows, "background rows": 100, "columns": 18} | fixed | {unit: amount}
        table = partial(TWO_CLASSES, columns=sizes["columns"])
        game = {"scale": "probability", "reference": {"tolerance": 0.005}}
        return Explain(sizes["rows"], fit, table, sizes["background rows"], **game)

    return Case(f"scale/{name}", job, small, unit, [peer], basis)


def estimand(name, option=None, peers=(), rows=1000, **job):
    return explain(f"estimand/{name}", rows, peers, estimand=option or name, **job)


def spelled_estimand(make, text):
    return Spelled(make, ["--estimand", text])


def triples(name, kind, index, metric, **job):
    option = spelled_estimand(partial(kind, order=3), f"{kind.name}(order=3)")
    peers = [trees.shapiq_triples(index), trees.woodelf_triples(metric)]
    return estimand(name, option, peers, rows=200, **job)


ROUTES = [
    Case(
        "route/tree",
        lambda rows: Explain(rows, background=rows),
        2000,
        "rows and background rows",
        [trees.woodelf],
    ),
    explain("route/path", 2000, [trees.xgboost, trees.woodelf], absence="path"),
    explain(
        "route/linear",
        2000,
        [trees.shap_linear],
        fit=models.linear,
        table=partial(data.numbers, columns=50),
    ),
    explain(
        "route/enumeration",
        10,
        [opaque.shap_exact, opaque.lightshap_exact],
        fit=models.network,
        table=partial(data.numbers, columns=8),
        estimator="enumeration",
    ),
    explain(
        "route/per-draw",
        20,
        [opaque.shap_permutation, opaque.lightshap],
        Basis.ERROR,
        fit=models.network,
        reference=LONG_RUN,
    ),
    Case(
        "route/per-draw-background",
        lambda rows: Explain(20, models.network, background=rows, tolerance=0.05),
        2000,
        "background rows",
    ),
]

SAMPLERS = [
    Case(
        "sampler/enumeration",
        lambda players: Solve(players, 2**players, "enumeration"),
        11,
        "players",
        [games.exact],
        large=14,
        work=lambda players: players * 2**players,
    ),
    sampler(
        "surrogate",
        games.approximator("OddSHAP"),
        games.approximator("RegressionMSR", index="SV"),
        calls=300,
    ),
    sampler(
        "surrogate-interactions",
        games.approximator("KernelSHAPIQ", max_order=2, index="SII", pairing_trick=True),
        calls=300,
        estimand="shapley-interactions",
    ),
    Case(
        "sampler/surrogate-many-players",
        partial(Solve, budget=3000),
        50,
        "players",
        [games.approximator("LeverageSHAP")],
        Basis.CALLS,
    ),
    sampler("permutation", games.approximator("PermutationSamplingSV"), estimator="permutation"),
    sampler("regression", games.approximator("LeverageSHAP"), estimator="regression"),
    sampler("complementary", games.approximator("SVARM"), estimator="complementary"),
    sampler("stratified", games.approximator("StratifiedSamplingSV"), estimator="stratified"),
]

GAMES = [
    explain("game/interventional", 1000, [trees.shap, trees.shapiq, trees.woodelf], suffix=".csv"),
    explain("game/mean", 2000, [trees.shap, trees.shapiq], absence="mean"),
    explain("game/missing", 2000, [trees.shap, trees.shapiq], absence="missing"),
    Case(
        "game/local",
        lambda rows: Explain(
            rows, background=2000, absence=Spelled(lambda: ap.Local(20), ["--absence", "local(20)"])
        ),
        300,
    ),
    conditional("gaussian", opaque.shapiq_gaussian),
    conditional("copula", opaque.shapiq_copula),
    *map(conditional, ["mixture", "forest", "empirical", "surrogate", "auto"]),
    drawn(
        "causal",
        Spelled(
            lambda: ap.Causal(THIRDS[:2], method="gaussian"),
            ["--absence", "causal", "--sampler", "gaussian"]
            + [word for stage in THIRDS[:2] for word in ("--order", ",".join(stage))],
        ),
    ),
]

SCALES = [
    explain(
        "scale/raw", 1000, [trees.shapiq, trees.woodelf], fit=models.lightgbm, table=TWO_CLASSES
    ),
    scale("probability"),
    probability("probability-defaults", 40, "rows", *SHORTCUT),
    probability("probability-12-columns", 40, "rows", *SHORTCUT, columns=12),
    probability("probability-background", 2000, "background rows", *SHORTCUT),
    probability("probability-wide", 100, "columns", *SHORTCUT, rows=2),
    # shap cannot read a calibration, so it calls the model.
    probability("calibrated", 10, "rows", *CALLED, models.calibrated),
    probability("calibrated-folds", 10, "rows", *CALLED, partial(models.calibrated, folds=3)),
    scale("log-odds", fit=partial(models.forest, depth=8)),
    scale("loss"),
    scale("rank"),
    scale("decision", Spelled(lambda: ap.Decision(0.5), ["--scale", "decision(0.5)"])),
]

ESTIMANDS = [
    estimand("banzhaf", peers=[trees.shapiq, trees.woodelf]),
    estimand("beta", spelled_estimand(lambda: ap.BetaShapley(4, 1), "beta-shapley(4, 1)")),
    estimand("leave-one-out"),
    estimand("owen", spelled_estimand(lambda: ap.Owen(THIRDS), f"owen({THIRDS})"), rows=10),
    estimand(
        "asymmetric",
        spelled_estimand(lambda: ap.AsymmetricShapley(THIRDS), f"asymmetric-shapley({THIRDS})"),
        rows=10,
    ),
    estimand("shapley-interactions", peers=[trees.shapiq, trees.woodelf], rows=200),
    estimand(
        "shapley-interactions-path",
        "shapley-interactions",
        [trees.xgboost, trees.shapiq],
        rows=200,
        absence="path",
    ),
    estimand("banzhaf-interactions", peers=[trees.shapiq], rows=200),
    triples("triples", ap.ShapleyInteractions, "SII", "GeneralShapleyInteractionValues"),
    triples(
        "triples-path",
        ap.ShapleyInteractions,
        "SII",
        "GeneralShapleyInteractionValues",
        absence="path",
    ),
    triples("triples-faith", ap.FaithShapley, "FSII", "FaithfulShapleyInteractionValues"),
]

CASES = [*ROUTES, *SAMPLERS, *GAMES, *SCALES, *ESTIMANDS]
