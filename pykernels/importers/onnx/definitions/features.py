"""Operators that prepare features for classical models. Most give float32, whatever their input."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pykernels.errors import UnsupportedError
from pykernels.importers.onnx.node import defines
from pykernels.native.memory import Array, check_fits


@defines("ai.onnx.ml.Scaler")
def scale(x: Array, *, offset: Sequence[float], scale: Sequence[float]) -> Array:
    wide = x if x.dtype.kind == "f" else x.astype(np.float32)
    return np.asarray((wide - np.array(offset, np.float32)) * np.array(scale, np.float32), np.float32)


@defines("ai.onnx.ml.Normalizer")
def normalize(x: Array, *, norm: str) -> Array:
    rows = x.astype(np.float64)
    if norm == "MAX":
        size = rows.max(-1, keepdims=True)
    else:
        size = np.linalg.norm(rows, {"L1": 1, "L2": 2}[norm], -1, keepdims=True)
    return np.asarray(rows / np.where(size, size, 1), np.float32)


@defines("ai.onnx.ml.FeatureVectorizer")
def vectorize(*parts: Array, inputdimensions: Sequence[int]) -> Array:
    rows = [np.atleast_2d(x) for x in parts]
    check_fits(4 * len(rows[0]) * sum(inputdimensions), "its result")
    y, start = np.zeros((len(rows[0]), sum(inputdimensions)), np.float32), 0
    for x, width in zip(rows, inputdimensions, strict=True):
        kept = x.reshape(len(x), np.prod(x.shape[1:]))[:, :width]
        y[:, start : start + kept.shape[1]] = kept
        start += width
    return y


@defines("ai.onnx.ml.OneHotEncoder")
def one_hot(x: Array, *, cats_int64s: Sequence[int], zeros: int) -> Array:
    """An unknown category gives zeros. If `zeros` is 0, ONNX Runtime raises an error instead."""
    return np.asarray(x.astype(np.int64)[..., None] == np.array(cats_int64s), np.float32)


@defines("TfIdfVectorizer")
def tf_idf(
    x: Array,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> Array:
    spans = enumerate(pairwise([*ngram_counts, len(pool_int64s)]), 1)
    grams = [pool_int64s[i : i + size] for size, (start, end) in spans for i in range(start, end, size)]
    check_fits(4 * x.size * max(ngram_indexes), "its result")
    y = np.zeros((*x.shape[:-1], max(ngram_indexes) + 1), np.float32)
    known = dict(zip(grams, zip(ngram_indexes, weights or [1] * len(grams), strict=True), strict=True))
    for row, sums in zip(np.atleast_2d(x).tolist(), np.atleast_2d(y), strict=True):
        for size in range(min_gram_length, min(max_gram_length, len(row)) + 1):
            for gap in range(1, min(max_skip_count + 1, len(row)) + 1) if size > 1 else [1]:
                found = zip(*(row[i * gap :] for i in range(size)), strict=False)
                for place, weight in filter(None, map(known.get, found)):
                    sums[place] = {"TF": sums[place] + 1, "IDF": weight, "TFIDF": sums[place] + weight}[mode]
    return y


@defines("ai.onnx.ml.LabelEncoder")
def encode_labels(x: Array, *, version: int, **tables: Any) -> Array:
    def table(name: str) -> Array:
        for kind, dtype in (("tensor", None), ("floats", np.float32), ("int64s", np.int64)):
            if f"{name}_{kind}" in tables:
                return np.asarray(tables[f"{name}_{kind}"], dtype)
        raise UnsupportedError(f"its {name} are not numbers")

    keys, values = table("keys"), table("values")
    usual = tables["default_float" if values.dtype.kind == "f" else "default_int64"]
    y = np.full(x.shape, np.ravel(tables.get("default_tensor", usual))[0], values.dtype)
    for key, value in zip(keys[::-1], values[::-1], strict=True):  # the first of equal keys wins
        y[np.isnan(x) if np.isnan(key) and version >= 4 else x == key] = value
    return y
