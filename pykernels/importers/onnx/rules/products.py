"""Matrix products."""

from collections import Counter
from functools import partial
from math import prod
from typing import NamedTuple

from pykernels.errors import ArgumentError
from pykernels.importers.building import binary, fixed_shape, index, like, reshape, rounded_once, transpose
from pykernels.importers.deferral import rank_of, shape_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.ir import Value, apply
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.linear.op import Linear
from pykernels.ops.movement.views import Broadcast
from pykernels.ops.reduction.op import Reduce


@rule("MatMul")
def _matmul(node: OnnxNode, a: Value, b: Value) -> Value:
    return apply(MatMul(), a, b)


def _scaled(x: Value, factor: float, model: Value) -> Value:
    return x if factor == 1 else binary("multiply", x, like(model, factor))


def _swapped(x: Value) -> Value:
    axes = list(range(rank_of(x)))
    return transpose(x, *axes[:-2], *axes[-2:][::-1])


@rule("Gemm")
def gemm(node: OnnxNode, a: Value, b: Value, c: Value | None = None) -> Value:
    if node.get("alpha", 1) == 1:
        return _gemm(node, a, b, c)
    return rounded_once(partial(_gemm, node), *filter(None, (a, b, c)))


def _gemm(node: OnnxNode, a: Value, b: Value, c: Value | None = None) -> Value:
    alpha, beta, is_transposed = node.get("alpha", 1), node.get("beta", 1), bool(node.get("transB"))
    x, c = _swapped(a) if node.get("transA") else a, c if beta else None
    if a.dtype is not None and a.dtype.kind in "iu":
        y = apply(MatMul(), x, transpose(b, 1, 0) if is_transposed else b)
    else:
        weight, shape = b if is_transposed else transpose(b, 1, 0), fixed_shape(b)
        if c and shape and (alpha, beta) == (1, 1) and fixed_shape(c) == (shape[0 if is_transposed else 1],):
            return apply(Linear(), x, weight, c, None)
        y = apply(Linear(), x, weight, None, None)
    y = _scaled(y, alpha, a)
    return binary("add", y, _scaled(c, beta, a)) if c else y


@rule("com.microsoft.FusedMatMul")
def _fused_matmul(node: OnnxNode, a: Value, b: Value) -> Value:
    def oriented(x: Value, side: str) -> Value:
        perm = list(range(rank_of(x)))
        if node.get(f"transBatch{side}"):
            perm = [*perm[1:-1], 0, perm[-1]]
        if node.get(f"trans{side}"):
            perm[-2:] = perm[-2:][::-1]
        return transpose(x, *perm)

    def product(a: Value, b: Value) -> Value:
        return _scaled(apply(MatMul(), oriented(a, "A"), oriented(b, "B")), node.get("alpha", 1), a)

    return product(a, b) if node.get("alpha", 1) == 1 else rounded_once(product, a, b)


class Term(NamedTuple):
    """An operand of an Einsum. Each axis has a letter; those of an ellipsis have digits."""

    value: Value
    letters: str

    def arranged(self, letters: str) -> Value:
        return transpose(self.value, *map(self.letters.index, letters))

    def summed_down_to(self, kept: str) -> "Term":
        axes = tuple(axis for axis, letter in enumerate(self.letters) if letter not in kept)
        letters = "".join(letter for letter in self.letters if letter in kept)
        return Term(apply(Reduce("sum", axes), self.value), letters) if axes else self


def _spell_out(term: str, rank: int) -> str:
    return term.replace("...", "9876543210"[10 - (rank - len(term) + 3) :])


def _diagonal(term: Term, sizes: dict[str, int]) -> Term:
    """Joins the axes that share a letter."""
    for letter, count in Counter(term.letters).items():
        if count > 1:
            others, size = term.letters.replace(letter, ""), sizes[letter]
            axes = sorted(range(len(term.letters)), key=lambda axis: term.letters[axis] == letter)
            flat = reshape(transpose(term.value, *axes), *map(sizes.__getitem__, others), size**count)
            step = sum(size**power for power in range(count))
            term = Term(index(flat, ..., slice(None, None, step)), others + letter)
    return term


def _contract(a: Term, b: Term, needed: str, sizes: dict[str, int]) -> Term:
    a, b = a.summed_down_to(needed + b.letters), b.summed_down_to(needed + a.letters)
    batch = "".join(x for x in a.letters if x in b.letters and x in needed)
    inner = "".join(x for x in a.letters if x in b.letters and x not in needed)
    rows, columns = ("".join(x for x in term.letters if x not in batch + inner) for term in (a, b))

    def matrices(term: Term, *groups: str) -> Value:
        return reshape(term.arranged("".join(groups)), *(prod(sizes[x] for x in group) for group in groups))

    y = apply(MatMul(), matrices(a, batch, rows, inner), matrices(b, batch, inner, columns))
    return Term(reshape(y, *(sizes[x] for x in batch + rows + columns)), batch + rows + columns)


@rule("Einsum")
def _einsum(node: OnnxNode, *operands: Value) -> Value:
    build = partial(_products, node["equation"])
    return rounded_once(build, *operands) if len(operands) > 2 else build(*operands)


def _products(equation: str, *operands: Value) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    spelled = [_spell_out(term, rank_of(x)) for term, x in zip(left.split(","), operands, strict=True)]
    sizes: dict[str, int] = {}
    for letters, x in zip(spelled, operands, strict=True):
        if len(letters) != rank_of(x):
            raise ArgumentError(f"the equation {equation!r} does not fit the shape {shape_of(x)}")
        sizes |= {k: size for k, size in zip(letters, shape_of(x), strict=True) if sizes.get(k, 1) == 1}
    counts = Counter("".join(spelled))
    ellipsis = "".join(sorted(filter(str.isdigit, counts), reverse=True))
    implied = "..." + "".join(sorted(x for x, count in counts.items() if count == 1 and x.isalpha()))
    output = (right if arrow else implied).replace("...", ellipsis)
    terms = [
        _diagonal(Term(apply(Broadcast(tuple(sizes[k] for k in letters)), x), letters), sizes)
        for letters, x in zip(spelled, operands, strict=True)
    ]
    result = terms[0]
    for i in range(1, len(terms)):
        result = _contract(result, terms[i], output + "".join(spelled[i + 1 :]), sizes)
    return result.summed_down_to(output).arranged(output)
