"""No input is silently narrowed: every type against NumPy, which says what the result's type is too."""

import itertools
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import pykernels as pk
from pykernels.ir.op import run_reference
from pykernels.ir.tracing import record
from pykernels.ops.ranking.op import TopK
from pykernels.ops.unary.definitions import DEFINITIONS
from pykernels.ops.unary.op import Unary
from pykernels.plan.running import Plan
from tests.onnx_support import check, make_model
from tests.support import ISAS, laid_out, noise, run_native

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
NUMBERS = [*INTEGERS, *map(np.dtype, ("f2", "f4", "f8"))]
TYPES = [np.dtype(bool), *NUMBERS]
TIMES = 1.7e9 + np.array([1, 2, 3])
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of overflow


def sample(dtype, *shape, seed=0):
    """Small numbers, and neighbours so large that a narrower type cannot tell them apart."""
    rng = np.random.default_rng([seed, *shape])
    small = rng.integers(-3, 4, shape)
    if dtype.kind == "b":
        return small > 0
    if dtype.kind == "f":
        large = (2.0 ** np.finfo(dtype).nmant + small).astype(dtype)
        return np.where(rng.random(shape) < 0.5, large, (small / 3).astype(dtype))
    edges = np.array([0, np.iinfo(dtype).max // 2, np.iinfo(dtype).max], dtype)
    return rng.choice(edges, shape) + small.astype(dtype)


def assert_same(actual, expected, ulps=0):
    expected = np.asarray(expected)
    if ulps and expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=ulps * np.finfo(expected.dtype).eps, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_large_numbers_stay_apart():
    assert pk.argmax(TIMES) == 2
    assert_same(pk.compile(pk.gather)(TIMES, np.array([1])), [1700000002.0])
    assert_same(pk.compile(lambda place: pk.gather(TIMES, place))(np.array([1])), [1700000002.0])
    assert not pk.equal(np.uint64(17850000), np.int64(17850001))
    assert_same(pk.compile(lambda: TIMES)(), TIMES)


@pytest.mark.parametrize("name", ["add", "multiply", "divide", "floor_divide", "mod", "maximum", "copysign"])
def test_mixed_types_promote_as_in_numpy(name):
    for first, second in itertools.combinations_with_replacement(NUMBERS, 2):
        a, b = sample(first, 70), sample(second, 70, seed=1)
        expected = getattr(np, name)(a, b)
        is_rough = name in ("floor_divide", "mod") and expected.dtype.itemsize < 8
        assert_same(getattr(pk, name)(a, b), expected, ulps=is_rough)


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons_are_exact(name):
    wide = [np.dtype(code) for code in ("u8", "i8", "f8")]
    for first, second in {*itertools.product(wide, wide), ("i1", "u8"), ("u8", "i4"), ("f4", "i4")}:
        a, b = sample(np.dtype(first), 70, 1), sample(np.dtype(second), 40, seed=1)
        assert_same(run_native(getattr(pk, name), a, b), getattr(np, name)(a, b))
    for a, b in [(2**70, 2**70 + 1), (2**63, 2**63 - 1), (5, 5)]:
        assert getattr(pk, name)(a, b) == getattr(np, name)(a, b, dtype=object)


@pytest.mark.parametrize("name", ["subtract", "floor_divide", "mod", "fmod", "pow", "atan2", "minimum"])
def test_doubles_at_their_edges(name):
    x = np.array([0.0, -0.0, 0.1, -0.3, 1, -1, 2.5, 1e17, -1e150, np.inf, -np.inf, np.nan])
    assert_same(run_native(getattr(pk, name), x[:, None], x), getattr(np, name)(x[:, None], x), ulps=1)


@pytest.mark.parametrize("name", [name for name, entry in DEFINITIONS.items() if "f" in entry.kinds])
def test_functions_of_doubles_have_their_precision(name):
    op = Unary(name, (0.1, 0.7)[: len(DEFINITIONS[name].defaults)])
    x = np.concatenate([noise(90, dtype=float) * 3, [0, 1e-20, -1e-20, 40, -40, 1e90, np.nan]])
    y, expected = run_native(lambda x: record(op, x), x), run_reference(op, [x])[0]
    assert_same(y, expected, ulps=200 if name == "gelu_tanh" else 8)  # its exponent is large and rounded


def test_doubles_round_once_to_half():
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(float)
    ties = np.append((halves[1:] + halves[:-1]) / 2, 65520)
    x = np.concatenate([halves, ties, -ties * (1 + 1e-12), ties * (1 - 1e-12), [np.nan, 1e-300]])
    assert_same(pk.convert(x, np.float16).view(np.uint16), x.astype(np.float16).view(np.uint16))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_python_numbers_are_weak(dtype):
    x = sample(dtype, 20)

    def blend(x, share):
        return x * (1 - share) + -share * share * share

    for number in (0.25, 1, 0):
        assert_same(pk.add(x, number), x + number)
        assert_same(pk.divide(number, x), number / x)
        assert_same(pk.compile(lambda x, number: x * number)(x, number), x * number)
        assert_same(pk.compile(lambda x, number: x * number).bind(x, number)(), x * number)
    assert_same(pk.compile(blend)(x, 0.5), blend(x, 0.5), ulps=1)
    assert_same(pk.compile(lambda x: x + np.float64(0.1))(x), x + np.float64(0.1))
    assert_same(pk.compile(pk.add)(x, np.float64(0.1)), x + np.float64(0.1))


def test_an_integer_argument_never_wraps():
    x, add = np.uint8([1, 200]), pk.compile(pk.add)
    assert_same(add(x, 2), x + 2)
    assert_same(add(x, 300), np.int64([301, 500]))
    assert_same(pk.compile(lambda x, n: x < n * n)(x, 16), [True, True])
    assert_same(pickle.loads(pickle.dumps(add))(x, 2), x + 2)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("name", ["sum", "mean", "prod", "min", "max", "any", "all", "argmax", "cumsum"])
def test_reductions_match_numpy(name, dtype):
    x = sample(dtype, 5, 67, 3)
    if dtype.kind == "f" and name in ("sum", "mean", "prod", "cumsum"):
        x = (1 + noise(*x.shape, dtype=float) / 64).astype(dtype)
    if name == "mean" and dtype.kind == "i":
        x &= np.iinfo(dtype).max  # or the sum would cancel
    for axis, layout in [(None, "dense"), (0, "sliced"), (1, "reversed"), (1, "transposed"), (2, "dense")]:
        expected = getattr(np, name)(x, axis)
        if expected.dtype.kind == "f":
            expected = getattr(np, name)(x.astype(float), axis).astype(expected.dtype)
        y = getattr(pk, name)(laid_out(x, layout), axis)
        assert_same(y, expected, ulps=0 if name in ("min", "max") else 1 if dtype == "f2" else 32)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_long_lines_and_backward_scans(dtype):
    x = sample(dtype, 300_000)
    x = x if dtype.kind != "f" else np.sign(x) / 64
    wide = x.astype(np.sum(x[:1]).dtype if dtype.kind != "f" else float)
    for lines, axis in ((x, 0), (x.reshape(-1, 100), 0), (x.reshape(-1, 100), 1)):
        exact, last = wide.reshape(lines.shape), lines.shape[axis] - 1
        y = pk.sum_squares(lines, axis)
        assert_same(y, (exact * exact).sum(axis).astype(y.dtype))
        y = pk.cumsum(lines, axis, exclusive=True, reverse=True)
        assert_same(y, (np.flip(np.flip(exact, axis).cumsum(axis), axis) - exact).astype(y.dtype))
        assert_same(pk.argmin(lines, axis, last=True), last - np.flip(lines, axis).argmin(axis))
        assert_same(pk.any(lines, axis), lines.any(axis))


@pytest.mark.parametrize("isa", ISAS)
def test_a_nan_wins_among_doubles(isa):
    x = noise(70, 70, dtype=float)
    np.fill_diagonal(x[:60], np.nan)
    for name, axis in itertools.product(["min", "max", "argmin", "argmax"], [0, 1]):
        y = run_native(lambda x, name=name, axis=axis: getattr(pk, name)(x, axis), x, isa=isa)
        assert_same(y, getattr(np, name)(x, axis))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_top_k_orders_every_type(dtype):
    x = sample(dtype, 3, 50) * np.array([1, -1] * 25).astype(dtype)
    y = run_native(lambda x: record(TopK(50, largest=False), x), x)
    assert_same(y, np.argsort(x, kind="stable"))


@pytest.mark.parametrize(
    "call",
    [
        *(getattr(pk, name) for name in ["sum", "mean", "prod", "sum_squares", "any", "argmax", "cumsum"]),
        lambda x: pk.sum(x.reshape(-1, 1000), 0),
        lambda x: pk.mean(x.reshape(-1, 1000), 1),
        lambda x: pk.greater(x, 0.5),
        lambda x: pk.less(x, np.uint64(3)),
        lambda x: pk.divide(x, 255),
        lambda x: pk.clamp(x, 0.5),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, bool, np.float16, np.float64])
def test_nothing_widens_its_whole_input(call, dtype, monkeypatch):
    if dtype is bool and call.__name__ == "<lambda>":
        dtype = np.int8
    x, needs = np.ones(2_000_000, dtype), []
    make_plan = Plan.__init__
    monkeypatch.setattr(Plan, "__init__", lambda plan, *args: (make_plan(plan, *args), needs.append(plan))[0])
    run_native(call, x)
    assert needs[0].workspace_bytes < x.nbytes / 50


def test_the_sum_of_many_bytes_takes_no_memory():
    x = np.broadcast_to(np.uint8(255), 200_000_000).copy()
    tracemalloc.start()
    total, peak = pk.sum(x), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 255 * x.size
    assert peak < 4 << 20


def test_an_onnx_model_of_doubles():
    body = """
        a = Sub(x, offset)  b = Exp(a)  c = Sin(a)  d = Pow(b, c)  y = ReduceProd(d)
        top, places = TopK(x, k)  best = ArgMax(x)  least = ReduceMin(x)  squares = ReduceSumSquare(a)
    """
    constants = {"offset": np.float64(1.7e9 + 1.9), "k": [2]}
    check(body, {"x": TIMES}, constants, 1e-14, outputs="y, top, places, best, least, squares")


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
def test_an_onnx_softmax_of_doubles(name):
    x = np.array([[0, -40, -40], [1, 1, 0.1]])
    y = check(f"y = {name}(x)", {"x": x}, tolerance=1e-15)(x)
    assert y[0, 0] == pytest.approx(1 if name == "Softmax" else -2 * np.exp(-40), rel=1e-15, abs=0)


def test_a_model_refuses_what_its_input_type_would_lose():
    model = pk.load(make_model("y = Relu(x)", {"x": np.float16([1])}).SerializeToString())
    assert_same(model(np.float32([np.inf, 0.1])), np.float16([np.inf, 0.1]))
    for x in (np.float32([1e5]), np.int64([2049])):
        with pytest.raises(pk.OutOfRangeError, match="fit float16"):
            model(x)


def test_bounds_and_fillers_are_not_cut():
    x, big = np.int64([0, 1, 5]), 2**62 + 1
    assert_same(pk.clamp(x, 0.5, 2.5), np.clip(x, 0.5, 2.5))
    assert_same(pk.relu(x - 1), np.int64([0, 0, 4]))
    assert_same(pk.add(x, x, activation=(0.5, 2.5)), [0.5, 2, 2.5])
    assert_same(pk.add(x, big, activation=(0, big)), np.full(3, big))
    assert_same(pk.clamp(TIMES, None, 1700000001.5), np.minimum(TIMES, 1700000001.5))
    assert_same(pk.where(x > 0, TIMES, np.float32(1)), np.where(x > 0, TIMES, 1))
    assert_same(run_native(lambda x: pk.pad(x, 1, value=0.1), TIMES), np.pad(TIMES, 1, constant_values=0.1))
    assert_same(pk.concatenate([np.float32([1]), TIMES]), np.append(1, TIMES))
    assert_same(pk.global_avg_pool(np.uint8([[[1], [2]]])), np.float32([[1.5]]))
    for refused in (
        lambda: pk.clamp(np.uint8([1]), 300, 400),
        lambda: pk.pad(x, 1, value=0.5),
        lambda: pk.pad(np.uint8([1]), 1, value=np.int64(300)),
        lambda: pk.scatter_elements(np.uint8([1]), [0], [300]),
        lambda: pk.scatter_elements(x, [0], [0.5]),
    ):
        with pytest.raises(pk.ArgumentError, match="hold"):
            refused()
    with pytest.raises(pk.DTypeError, match="out has dtype float32"):
        pk.add(TIMES, 1, out=np.empty(3, np.float32))


def test_quantize_rounds_doubles_once():
    x = np.array([2.5 + 1e-9, 3.5 - 1e-9, 2.5, 16777217, -1e300, np.nan])
    assert pk.quantize(x, 1.0, 1).values.tolist() == [4, 4, 3, 127, -128, 1]
    assert pk.quantize(x, 1.0, dtype="int32").values.tolist() == [3, 3, 2, 16777217, -(2**31), 0]
    assert pk.quantize(np.int64([16777217]), 1.0, dtype="int32").values == 16777217
    assert pk.compile(lambda x: pk.quantize(x, 1.0))(x).values.tolist() == [3, 3, 2, 127, -128, 0]


@pytest.mark.parametrize("kind", [pk.Linear, pk.Conv1d, pk.ConvTranspose1d])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, ml_dtypes.bfloat16])
def test_half_weights_never_narrow_the_input(kind, dtype):
    weight = np.eye(2, dtype=np.float16).reshape((2, 2) if kind is pk.Linear else (2, 1, 2))
    layer, x = kind(weight, np.float32([0, 70001])), np.array([[[1e5, 1]]]).astype(dtype)
    expected = x.astype(np.float32) + np.float32([0, 70001])
    for call in (layer, pk.compile(layer), pickle.loads(pickle.dumps(layer))):
        assert_same(call(x), expected)
    assert layer(np.ones((1, 1, 2), np.float16)).dtype == np.float16


def test_products_widen_half_factors():
    x, identity = np.float32([1e5, 1]), np.eye(2, dtype=np.float16)
    for y in (pk.Linear(identity)(x), pk.linear(x, identity), pk.matmul(x, identity)):
        assert_same(y, x)


@pytest.mark.parametrize(
    "call",
    [
        pk.softmax,
        pk.global_max_pool,
        pk.Linear(noise(3, 4)),
        lambda x: pk.matmul(x, x),
        lambda x: pk.linear(x, noise(3, 4, dtype=float), noise(3, dtype=float)),
        lambda x: pk.layer_norm(x, noise(4, dtype=float)),
        lambda x: pk.attention(x, x, x, noise(4, 4, dtype=float)),
        lambda x: pk.rotary_embedding(x, noise(2, dtype=float), noise(2, dtype=float)),
        lambda x: pk.avg_pool2d(x, 2),
        lambda x: pk.resize(x, 7),
        lambda x: pk.dynamic_quantize(x)[1],
        pk.load(make_model("y = Relu(x)", {"x": noise(1, 1, 1, 1)}).SerializeToString()),
    ],
)
def test_inexact_operators_convert_doubles(call):
    x = noise(1, 4, 4, 4, dtype=float)
    expected = call(x.astype(np.float32))
    assert expected.dtype == np.float32
    assert_same(call(x), expected)
    np.testing.assert_allclose(run_native(call, x), expected, atol=1e-6, strict=True)


class Variable:
    """As netCDF's variables do, it reads as a masked array."""

    def __array__(self, dtype=None, copy=None):
        return np.ma.array([1.0, 2.0], mask=[0, 1])


PLAIN = np.float32([1, 2, 3])
MODEL = pk.load(make_model("y = Relu(x)", {"x": PLAIN}).SerializeToString())


@pytest.mark.parametrize(
    "call",
    [
        pk.mean,
        pk.copy,
        pk.compile(pk.exp),
        pk.Linear(np.ones((2, 3))),
        MODEL,
        lambda x: MODEL.run({"x": x}),
        lambda x: MODEL.bind(x),
        lambda x: MODEL.explain(x),
        lambda x: pk.add(x, 1),
        lambda x: pk.exp(PLAIN, out=x),
        lambda x: pk.split(PLAIN, 1, out=(x,)),
        lambda x: pk.sum([x, x]),
        lambda x: pk.Linear(x[None]),
        lambda x: pk.Linear(np.ones((3, 2)), x),
        lambda x: pk.compile(lambda y: x + y)(PLAIN),
        lambda x: pk.clamp(PLAIN, x[2]),
        lambda x: pk.clamp(PLAIN, x[2:].reshape(())),
        lambda x: pk.quantize(x, 1.0),
        lambda x: pk.quantize(PLAIN, x),
        lambda x: pk.QuantizedArray(x.astype(np.int8), 1.0),
        lambda x: pk.prune(x[None], 0.5),
    ],
)
def test_a_masked_array_is_refused(call):
    for _ in range(3):  # so that C is left to confirm the next call
        call(PLAIN.copy())
    with pytest.raises(pk.DTypeError, match="masked array"):
        call(np.ma.array(PLAIN, mask=[0, 0, 1], copy=True))


def test_what_reads_as_a_masked_array_is_refused():
    with pytest.raises(pk.DTypeError, match="masked array"):
        pk.mean(Variable())
