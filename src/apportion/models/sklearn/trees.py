"""scikit-learn's trees: `x <= threshold`, in float32 except in the histogram boosters."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from apportion.exact.trees.forest import Nodes
from apportion.exact.trees.model import TreeModel
from apportion.game import Floats, Ints
from apportion.models.base import DOUBLE, Parsed, Unreadable, own_sources
from apportion.models.features import read_features
from apportion.models.plain import per_target
from apportion.models.sklearn.lineage import is_sklearn


def read_trees(model: Any) -> Parsed | None:
    if is_sklearn(model, "BaseHistGradientBoosting"):
        return _read_histogram_booster(model)
    if is_sklearn(model, "BaseGradientBoosting"):
        return _read_booster(model)
    trees = [model] if is_sklearn(model, "BaseDecisionTree") else getattr(model, "estimators_", ())
    if not (isinstance(trees, list) and all(is_sklearn(t, "BaseDecisionTree") for t in trees)):
        return None
    if is_sklearn(model, "IsolationForest"):
        values = (_path_lengths(tree.tree_)[:, None] / len(trees) for tree in trees)
        # Its trees see all the columns in their own order, unless they were given fewer.
        fewer = len(model.estimators_features_[0]) < model.n_features_in_
        nodes = read_nodes(trees, model.estimators_features_ if fewer else None)
    elif is_sklearn(model, "BaseDecisionTree", "BaseForest", "BaseBagging"):
        values = (_predictions(tree, model) / len(trees) for tree in trees)
        nodes = read_nodes(trees, getattr(model, "estimators_features_", None))
    elif is_sklearn(model, "AdaBoostClassifier"):
        weights = model.estimator_weights_ / model.estimator_weights_.sum()
        values = (weight * _votes(tree) for tree, weight in zip(trees, weights, strict=False))
        nodes = read_nodes(trees, None)
    else:
        return None
    terms = TreeModel.of_vectors(nodes, _by_output(values, trees))
    return _parsed(nodes, terms, np.zeros(len(terms.forests)))


def _by_output(values: Iterator[Floats], trees: list[Any]) -> Floats:
    """(outputs, nodes). With many classes this is as large as the model, so it is made once."""
    first, ends = next(values), np.cumsum([tree.tree_.node_count for tree in trees])
    lines = np.empty((first.shape[1], ends[-1]))
    for end, own in zip(ends, chain([first], values), strict=True):
        lines[:, end - len(own) : end] = own.T
    return lines


def mean_path_length(forest: Any, table: Any) -> Floats:
    """The mean depth at which an isolation forest isolates each row."""
    return -_expected_depth(np.array(forest.max_samples_)) * np.log2(-forest.score_samples(table))


def _expected_depth(counts: np.ndarray) -> Floats:
    """The mean depth of a search that fails in a random binary tree of `counts` rows."""
    many = np.maximum(counts, 2)
    general = 2 * (np.log(many - 1) + np.euler_gamma) - 2 * (many - 1) / many
    return np.where(counts > 2, general, counts == 2)


def _path_lengths(tree: Any) -> Floats:
    return tree.compute_node_depths() - 1 + _expected_depth(tree.n_node_samples)


def _predictions(tree: Any, model: Any) -> Floats:
    """What each node adds (nodes, outputs) to the predictions or probabilities."""
    values = tree.tree_.value
    if not hasattr(tree, "classes_"):
        return values[:, :, 0]
    if tree.n_outputs_ > 1:
        return per_target([values[:, k, :count] for k, count in enumerate(tree.n_classes_)])
    if values.shape[2] == len(model.classes_):
        return values[:, 0]
    shares = np.zeros((len(values), len(model.classes_)))  # its sample lacked some classes
    shares[:, tree.classes_.astype(np.intp)] = values[:, 0]
    return shares


def _votes(tree: Any) -> Floats:
    values = tree.tree_.value[:, 0]
    classes = values.shape[1]
    votes = np.where(values.argmax(1)[:, None] == np.arange(classes), 1, -1 / max(1, classes - 1))
    return np.diff(votes) if classes == 2 else votes


def read_nodes(trees: list[Any], features: list[Ints] | None) -> Nodes:
    parts = [tree.tree_ for tree in trees]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(part, name) for part in parts])

    column = joined("feature")
    if features is not None:
        pairs = zip(parts, features, strict=True)
        column = np.concatenate([own[part.feature.clip(0)] for part, own in pairs])
    return Nodes(
        np.array([part.node_count for part in parts]),
        joined("children_left"),
        joined("children_right"),
        column,
        joined("threshold"),
        joined("missing_go_to_left") > 0,
        joined("weighted_n_node_samples"),
    )


def _parsed(nodes: Nodes, terms: TreeModel, intercept: Floats) -> Parsed:
    encode = partial(read_features, used=nodes.used, single=True)
    return Parsed(terms, intercept, encode, own_sources(nodes.used), DOUBLE)


def _read_booster(model: Any) -> Parsed:
    if not (model.init_ == "zero" or is_sklearn(model.init_, "DummyRegressor", "DummyClassifier")):
        raise Unreadable("it starts from another model's predictions")
    trees, outputs = list(model.estimators_.flat), model.estimators_.shape[1]
    nodes = read_nodes(trees, None)
    values = model.learning_rate * np.concatenate([tree.tree_.value[:, 0, 0] for tree in trees])
    forests = [nodes.forest(values, np.arange(len(trees)) % outputs == k) for k in range(outputs)]
    if model.init_ == "zero":
        return _parsed(nodes, TreeModel(forests), np.zeros(outputs))
    from sklearn.ensemble._gb import _init_raw_predictions

    row, classifies = np.zeros((1, model.n_features_in_)), hasattr(model, "classes_")
    intercept = _init_raw_predictions(row, model.init_, model._loss, classifies)[0]
    return _parsed(nodes, TreeModel(forests), intercept)


def _read_histogram_booster(model: Any) -> Parsed:
    trees = [tree for iteration in model._predictors for tree in iteration]
    sizes = np.array([len(tree.nodes) for tree in trees])
    table = np.concatenate([tree.nodes for tree in trees])
    is_split, tree_of = table["is_leaf"] == 0, np.arange(len(trees)).repeat(sizes)
    sets = {
        node: trees[tree_of[node]].raw_left_cat_bitsets[table["bitset_idx"][node]]
        for node in np.flatnonzero(is_split & (table["is_categorical"] > 0)).tolist()
    }
    nodes = Nodes(
        sizes,
        np.where(is_split, table["left"].astype(np.intp), -1),
        table["right"],
        table["feature_idx"],
        table["num_threshold"],
        table["missing_go_to_left"] > 0,
        table["count"],
        sets,
    )
    outputs = model.n_trees_per_iteration_
    output_of = np.arange(len(trees)) % outputs
    forests = [nodes.forest(table["value"], output_of == output) for output in range(outputs)]
    # It encodes categories itself, and moves them to the front.
    inputs = np.arange(model.n_features_in_)
    if model.is_categorical_ is not None:
        inputs = np.argsort(~model.is_categorical_, kind="stable")
    encode = partial(_encode_for_histograms, model, nodes.used)
    intercept = model._baseline_prediction.ravel()
    return Parsed(TreeModel(forests), intercept, encode, own_sources(inputs[nodes.used]), DOUBLE)


def _encode_for_histograms(model: Any, used: Ints, table: Any) -> Floats:
    return model._preprocess_X(table, reset=False)[:, used]
