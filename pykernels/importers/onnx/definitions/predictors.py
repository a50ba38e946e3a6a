"""The linear and support-vector models of ai.onnx.ml. They follow ONNX Runtime, as the standard is vague."""

from collections.abc import Sequence
from itertools import accumulate, combinations, pairwise
from typing import Any

import numpy as np

from pykernels.errors import UnsupportedError
from pykernels.importers.onnx.node import defines
from pykernels.native.memory import Array

Numbers = Sequence[float]


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _probit(p: Array) -> Array:
    """By Winitzki's approximation of the inverse error function, which ONNX Runtime uses."""
    log = np.log(4 * p * (1 - p))
    middle = 2 / (np.pi * 0.147) + log / 2
    return np.asarray(np.sign(p - 0.5) * np.sqrt(2 * (np.sqrt(middle**2 - log / 0.147) - middle)))


def transformed(scores: Array, transform: str, dtype: Any = np.float32) -> Array:
    """Scores [N, C] after a `post_transform`. A single column takes none but the probit."""
    if transform == "PROBIT":
        scores = _probit(scores)
    elif transform == "LOGISTIC" and scores.shape[1] > 1:
        scores = _logistic(scores)
    elif transform in ("SOFTMAX", "SOFTMAX_ZERO") and scores.shape[1] > 1:
        powers = np.exp(scores - scores.max(1, keepdims=True))
        powers[(abs(scores) <= 1e-7) & (transform == "SOFTMAX_ZERO")] = 0
        scores = powers / powers.sum(1, keepdims=True)
    return scores.astype(dtype)


def both_classes(score: Array, transform: str, is_probability: bool) -> Array:
    """[N, 2], where two classes share a score [N, 1]."""
    if transform == "PROBIT":
        raise UnsupportedError("it takes the probit of a score that two classes share")
    if transform == "LOGISTIC":
        return transformed(score * [-1, 1], transform)
    return np.hstack([1 - score if is_probability else -score, score], dtype=np.float32)


def _rows(x: Array) -> Array:
    return np.atleast_2d(x).astype(np.float32).astype(np.float64)


def _linear(x: Array, coefficients: Numbers, intercepts: Numbers) -> Array:
    return np.asarray(_rows(x) @ np.reshape(coefficients, (-1, x.shape[-1])).T + (intercepts or 0))


@defines("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Array, *, coefficients: Numbers, targets: int, post_transform: str, intercepts: Numbers = ()
) -> Array:
    scores = _linear(x, coefficients, intercepts if len(intercepts) == targets else ())
    return transformed(scores, post_transform)


@defines("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Array,
    *,
    coefficients: Numbers,
    post_transform: str,
    multi_class: int,
    classlabels_ints: Sequence[int] = (),
    intercepts: Numbers = (),
) -> list[Array]:
    scores, labels = _linear(x, coefficients, intercepts), np.array(classlabels_ints, np.int64)
    if scores.shape[1] > 1:
        return [labels[scores.argmax(1)], transformed(scores, post_transform)]
    chosen = (scores[:, 0] > 0).astype(np.int64)
    if len(labels) != 2:
        return [chosen, transformed(scores, post_transform)]
    return [labels[chosen], both_classes(scores, post_transform, is_probability=True)]


def _kernel(x: Array, support_vectors: Numbers, kind: str, parameters: Numbers) -> Array:
    (gamma, offset, degree), rows = parameters or (0, 0, 0), _rows(x)
    vectors = np.reshape(support_vectors, (-1, x.shape[-1]))
    products = np.asarray(rows @ vectors.T)
    if kind == "RBF":
        return np.asarray(np.exp(gamma * (2 * products - (rows**2).sum(1)[:, None] - (vectors**2).sum(1))))
    if kind == "POLY":
        return np.asarray((gamma * products + offset) ** degree)
    return products if kind == "LINEAR" else np.tanh(gamma * products + offset)


@defines("ai.onnx.ml.SVMRegressor")
def svm_regressor(
    x: Array,
    *,
    coefficients: Numbers,
    rho: Numbers,
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    kernel_params: Numbers = (),
    support_vectors: Numbers = (),
) -> Array:
    features = _kernel(x, support_vectors, kernel_type, kernel_params) if n_supports else _rows(x)
    y = features @ np.array(coefficients)[:, None] + rho[0]
    return np.asarray(np.where(y > 0, 1, -1) if one_class else y, np.float32)


def _coupled(wins: Array) -> Array:
    """Class probabilities from the chances [C, C] of each against each, by Wu, Lin and Weng's method."""
    count = len(wins)
    form, p = np.diag((wins**2).sum(0)) - wins * wins.T, np.full(count, 1 / count)
    for _ in range(100):
        if abs(form @ p - p @ form @ p).max() < 0.005 / count:
            break
        for i in range(count):
            p[i] += (p @ form @ p - form[i] @ p) / form[i, i]
            p /= p.sum()
    return p


@defines("ai.onnx.ml.SVMClassifier")
def svm_classifier(
    x: Array,
    *,
    coefficients: Numbers,
    rho: Numbers,
    classlabels_ints: Sequence[int],
    kernel_type: str,
    post_transform: str,
    kernel_params: Numbers = (),
    support_vectors: Numbers = (),
    vectors_per_class: Sequence[int] = (),
    prob_a: Numbers = (),
    prob_b: Numbers = (),
) -> list[Array]:
    labels, count = np.array(classlabels_ints, np.int64), len(classlabels_ints)
    if not sum(vectors_per_class):
        scores = _linear(x, coefficients, rho[:1])
        chosen, best = scores.argmax(1), scores.max(1)
        if count == 2 and not prob_a:
            chosen[best >= 0.5 if min(coefficients) >= 0 else best > 0] = 1
        return [labels[chosen], transformed(scores, post_transform)]

    kernel = _kernel(x, support_vectors, kernel_type, kernel_params)
    weights = np.reshape(coefficients, (count - 1, -1))
    own = [slice(*span) for span in pairwise(accumulate(vectors_per_class, initial=0))]
    pairs = list(combinations(range(count), 2))
    sums = [
        kernel[:, own[i]] @ weights[j - 1, own[i]] + kernel[:, own[j]] @ weights[i, own[j]] for i, j in pairs
    ]
    scores, (first, second) = np.stack(sums, 1) + rho[: len(pairs)], np.transpose(pairs)
    votes = (np.expand_dims(np.where(scores > 0, first, second), -1) == np.arange(count)).sum(1)
    chosen = labels[votes.argmax(1)]
    if prob_a:
        wins = np.zeros((len(scores), count, count))
        wins[:, first, second] = np.clip(_logistic(-(scores * prob_a + prob_b)), 1e-7, 1 - 1e-7)
        wins[:, second, first] = 1 - wins[:, first, second]
        scores = np.reshape([_coupled(row) for row in wins], (-1, count))
    elif count == 2:
        return [chosen, both_classes(scores, post_transform, is_probability=post_transform != "NONE")]
    return [chosen, transformed(scores, post_transform)]
