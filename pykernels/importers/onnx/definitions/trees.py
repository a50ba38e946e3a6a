"""The tree ensembles of ai.onnx.ml, whose attributes are parallel lists of nodes and of votes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pykernels.errors import ModelError, UnsupportedError
from pykernels.importers.onnx.definitions.predictors import both_classes, transformed
from pykernels.importers.onnx.node import defines
from pykernels.native.memory import Array

# In the order in which opset 5 numbers them.
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER", "LEAF")
TESTS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
AGGREGATES = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.minimum, "MAX": np.maximum}
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
MEMBER, LEAF = MODES.index("MEMBER"), MODES.index("LEAF")


class Forest(NamedTuple):
    """Nodes are known by their places in `modes`."""

    roots: Array
    modes: Array
    limits: Array
    members: dict[int, Array]
    children: Array  # [2, branches]: for a test that fails, and for one that passes
    features: Sequence[int]
    nan_passes: Sequence[int]

    def leaves(self, x: Array) -> Array:
        """[N, trees]: where each row ends."""
        x = np.atleast_2d(x if x.dtype.kind == "f" else x.astype(np.float32))
        at, features = np.tile(self.roots, (len(x), 1)), np.array(self.features)
        nan_passes = np.array(self.nan_passes or [0] * len(features), bool)
        for _ in self.modes:
            rows, trees = np.nonzero(self.modes[at] != LEAF)
            if not rows.size:
                return at
            nodes = at[rows, trees]
            values = x[rows, features[nodes]]
            passes = np.isnan(values) & nan_passes[nodes]
            for mode, test in enumerate(TESTS):
                passes |= (self.modes[nodes] == mode) & test(values, self.limits[nodes])
            for node, members in self.members.items():
                passes |= (nodes == node) & np.isin(values, members)
            at[rows, trees] = self.children[passes.astype(int), nodes]
        raise ModelError("one of its trees has a cycle")

    def scores(self, x: Array, votes: Any, weights: Array, count: int, aggregate: str) -> tuple[Array, Array]:
        """[N, count], and which of them any tree voted on. `votes` lists leaves, and their targets."""
        combine, neutral = AGGREGATES[aggregate], {"MIN": np.inf, "MAX": -np.inf}.get(aggregate, 0.0)
        table, has_vote = np.full((len(self.modes), count), neutral), np.zeros((len(self.modes), count), bool)
        combine.at(table, votes, weights)
        has_vote[votes] = True
        leaves = self.leaves(x)
        is_voted = np.asarray(has_vote[leaves].any(1))
        scores = np.where(is_voted, combine.reduce(table[leaves], 1), 0)
        return scores / len(self.roots) if aggregate == "AVERAGE" else scores, is_voted


@defines("ai.onnx.ml.TreeEnsemble")
def ensemble(
    x: Array, *, n_targets: int, aggregate_function: int, post_transform: int, **lists: Any
) -> Array:
    """Its leaves are listed apart. Here they follow the branches."""
    branches, weights = len(lists["nodes_modes"]), lists["leaf_weights"]
    modes, sets = np.append(lists["nodes_modes"], [LEAF] * len(weights)), lists.get("membership_values", [])
    runs = np.split(sets, np.flatnonzero(np.isnan(sets)))
    members = dict(zip(np.flatnonzero(modes == MEMBER), runs, strict=False))
    children = [
        np.array(lists[f"nodes_{side}leafs"]) * branches + lists[f"nodes_{side}nodeids"]
        for side in ("false", "true")
    ]
    forest = Forest(
        np.array(lists["tree_roots"]),
        modes,
        lists["nodes_splits"],
        members,
        np.array(children),
        lists["nodes_featureids"],
        lists.get("nodes_missing_value_tracks_true", ()),
    )
    votes = np.arange(branches, len(modes)), list(lists["leaf_targetids"])
    scores, _ = forest.scores(x, votes, weights, n_targets, list(AGGREGATES)[aggregate_function])
    return transformed(scores, TRANSFORMS[post_transform], x.dtype)


def _numbers(lists: dict[str, Any], name: str) -> Array:
    return np.asarray(lists.get(f"{name}_as_tensor", lists.get(name, ())), np.float64)


def _older_scores(
    x: Array, lists: dict[str, Any], kind: str, count: int, aggregate: str
) -> tuple[Array, Array]:
    """Before opset 5, a node is known by its tree and its number there."""
    trees = lists["nodes_treeids"]
    known = {key: place for place, key in enumerate(zip(trees, lists["nodes_nodeids"], strict=True))}

    def places(trees: Sequence[int], name: str) -> list[int]:
        return [known.get(key, len(known)) for key in zip(trees, lists[name], strict=True)]

    forest = Forest(
        np.unique(trees, return_index=True)[1],
        np.array([MODES.index(mode.removeprefix("BRANCH_")) for mode in lists["nodes_modes"]]),
        _numbers(lists, "nodes_values"),
        {},
        np.array([places(trees, "nodes_falsenodeids"), places(trees, "nodes_truenodeids")]),
        lists["nodes_featureids"],
        lists.get("nodes_missing_value_tracks_true", ()),
    )
    votes = places(lists[f"{kind}_treeids"], f"{kind}_nodeids"), list(lists[f"{kind}_ids"])
    return forest.scores(x, votes, _numbers(lists, f"{kind}_weights"), count, aggregate)


@defines("ai.onnx.ml.TreeEnsembleRegressor")
def regressor(
    x: Array, *, n_targets: int, aggregate_function: str, post_transform: str, **lists: Any
) -> Array:
    scores, _ = _older_scores(x, lists, "target", n_targets, aggregate_function)
    base = _numbers(lists, "base_values")
    return transformed(scores + base if base.size == n_targets else scores, post_transform)


@defines("ai.onnx.ml.TreeEnsembleClassifier")
def classifier(x: Array, *, post_transform: str, **lists: Any) -> list[Array]:
    if "classlabels_int64s" not in lists:
        raise UnsupportedError("its labels are not numbers")
    labels, base = np.array(lists["classlabels_int64s"], np.int64), _numbers(lists, "base_values")
    scores, is_voted = _older_scores(x, lists, "class", len(labels), "SUM")
    if len(labels) != 2:
        scores[:, : base.size] += base
        is_voted[:, : base.size] = True
        return [labels[np.where(is_voted, scores, -np.inf).argmax(1)], transformed(scores, post_transform)]

    # The standard says little of two classes, so all that follows is as in ONNX Runtime.
    classes, is_probability = set(lists["class_ids"]), _numbers(lists, "class_weights").min() >= 0
    if base.size == 2 and 1 in classes:
        scores = (scores[:, :1] + base[1]) * [-1, 1]
    else:
        scores[:, : base.size] += base
    scores, deciding = np.where(is_voted, scores, 0), scores[:, max(classes)]
    if len(classes) == 2:
        return [(deciding > 0).astype(np.int64), transformed(scores, post_transform)]
    chosen = labels[(deciding > (0.5 if is_probability else 0)).astype(int)]
    if classes == {0} and base.size < 2:
        return [chosen, both_classes(scores[:, :1], post_transform, is_probability)]
    return [chosen, transformed(scores, post_transform)]
