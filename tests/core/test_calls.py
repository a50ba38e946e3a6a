"""What every operator, compiled function and model shares: inputs, out=, bind and explain."""

import array

import numpy as np
import pytest
from support import noise

import pykernels as pk
from pykernels.testing import assert_close

WEIGHT, X = noise(6, 6), noise(6, 6, seed=1)


@pytest.fixture
def linear():
    return pk.Linear(WEIGHT)


class OnlyDlpack:
    __dlpack_device__ = staticmethod(X.__dlpack_device__)

    def __dlpack__(self, **options):
        return X.__dlpack__(**options)


def unaligned(x):
    return np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "x",
    [
        X.T,
        X[::-1, ::-1],
        np.broadcast_to(X[0], (6, 6)),
        np.broadcast_to(X[:, :1], (6, 6)),
        unaligned(X),
        X.astype(">f4"),
        X.astype(float),
        X.tolist(),
        memoryview(X),
        array.array("f", range(6)),
        X.view(np.recarray),
        np.arange(6),
    ],
    ids=type,
)
def test_any_array_acts_as_a_fresh_copy(linear, x):
    for _ in range(3):  # so that the quickest path is ready, and must notice the difference
        linear(X)
    np.testing.assert_array_equal(linear(x), linear(np.array(x, np.float32, order="C")))


def test_the_quickest_path_notices_a_change_of_shape_or_count(linear):
    for x in (X, X, X, X[:3], X[:3], X[:3], X[0], X, X):
        assert_close(linear(x), x.astype(float) @ WEIGHT.T)
    with pytest.raises(pk.ArgumentError, match="2 inputs"):
        linear(X, X)


@pytest.mark.parametrize("change", [np.transpose, unaligned, lambda y: y.astype(">f4"), lambda y: y[::-1]])
def test_the_quickest_path_notices_an_out_that_kernels_cannot_write(linear, change):
    for _ in range(3):
        expected = linear(X, out=np.empty_like(X))
    out = change(np.zeros_like(X))
    if out.flags.writeable:
        np.testing.assert_array_equal(linear(X, out=out), expected)
    else:
        with pytest.raises(pk.ArgumentError, match="read-only"):
            linear(X, out=out)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("shift", [-40, -39, -1, 0, 1, 39, 40])
def test_the_quickest_path_notices_any_overlap(step, shift):
    memory = np.arange(120, dtype=np.float32)
    x, out = memory[40:80][::step], memory[40 + shift : 80 + shift]
    for _ in range(3):
        expected = pk.slice(x, np.s_[::-1])
    np.testing.assert_array_equal(pk.slice(x, np.s_[::-1], out=out), expected)


@pytest.mark.parametrize(
    "function",
    [pk.sin, lambda x: pk.tanh(x * x) + x, lambda x: x + x[0], lambda x: x - x[:, :1], lambda x: x + x.T],
)
@pytest.mark.parametrize("size", [5, 131])
def test_elementwise_work_in_place(function, size):
    compiled, x = pk.compile(function), noise(size, size)
    for _ in range(3):
        expected = compiled(x)
        np.testing.assert_array_equal(compiled(x, out=x), expected)


def test_repeated_calls_with_several_outputs_and_a_workspace():
    function = pk.compile(lambda x: (pk.softmax(x.T).sum(0), -x))
    x = noise(200, 100)
    expected, out = function(x), (np.empty(200, "f"), np.empty_like(x))
    for given in (None, None, out, out, list(out), (out[0], x)):
        for y, wanted in zip(function(x, out=given), expected, strict=True):
            np.testing.assert_array_equal(y, wanted)


def test_a_fault_is_raised_from_repeated_and_bound_calls():
    indices = np.array([1, 2])
    step = pk.compile(pk.gather).bind(X, indices)
    for call in (step, lambda: pk.gather(X, indices)):
        for _ in range(3):
            indices[0] = 1
            np.testing.assert_array_equal(call(), X[1:3])
            indices[0] = 6
            with pytest.raises(pk.OutOfRangeError, match="is 6"):
                call()


class LikeATensor:
    """It hashes by identity, so as a parameter it could change behind a cache."""

    def __array__(self, *args, **kwargs):
        return np.array(1)

    def __iter__(self):
        raise TypeError("iteration over a 0-d tensor")


@pytest.mark.parametrize("function", [pk.transpose, pk.reshape, pk.pad, pk.sum, pk.slice, pk.elu, pk.softmax])
@pytest.mark.parametrize("parameter", [LikeATensor(), {0, 1}, "1", 10**400, [[0.5]]], ids=type)
def test_bad_parameters_raise_our_errors(function, parameter):
    with pytest.raises(pk.Error):
        function(X, parameter)


@pytest.mark.parametrize("axes", [[1, 0], np.array([1, 0]), range(1, -1, -1)], ids=type)
def test_parameters_may_be_any_sequence(axes):
    np.testing.assert_array_equal(pk.transpose(X, axes), X.T)
    assert_close(pk.sum(X, axes), X.sum(dtype=float))


def test_dlpack_input(linear):
    np.testing.assert_array_equal(linear(OnlyDlpack()), linear(X))


@pytest.mark.parametrize("x", ["text", None, [[1], [1, 2]], X.astype(complex), {}])
def test_what_is_not_real_numbers_is_refused(linear, x):
    with pytest.raises(pk.DTypeError, match="input 0"):
        linear(x)


@pytest.mark.parametrize(
    "make_out",
    [
        lambda x: x,
        lambda x: x.T,
        np.empty_like,
        lambda x: np.empty((6, 9), "f")[:, 3:],
        lambda x: x.astype(">f4"),
    ],
)
def test_out_may_have_any_layout_and_overlap_the_input(linear, make_out):
    out = make_out(x := X.copy())
    assert linear(x, out=out) is out
    np.testing.assert_array_equal(out, linear(X))


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.empty((6, 5), "f"), ValueError, r"shape \(6, 5\); expected \(6, 6\)"),
        (np.empty((6, 6)), TypeError, "float64; expected float32"),
        (np.broadcast_to(X, (6, 6)), ValueError, "read-only"),
        (bytearray(144), TypeError, "expected a NumPy array"),
    ],
)
def test_wrong_out_is_refused(linear, out, error, message):
    with pytest.raises(error, match=message) as caught:
        linear(X, out=out)
    assert isinstance(caught.value, pk.Error)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bound_step_reads_the_arrays_as_they_are_now(linear, dtype):
    x, y = np.zeros((6, 6), dtype), np.empty((6, 6), np.float32)
    step = linear.bind(x, out=y)
    x[...] = X
    assert step() is y
    np.testing.assert_array_equal(y, linear(X))


def test_compiled_network_fuses_and_is_one_native_call():
    first, second, head = (
        pk.Conv2d(noise(8, 1, 1, 8)),
        pk.Conv2d(noise(8, 3, 3, 8), padding=1),
        pk.Linear(noise(5, 8)),
    )

    def network(x):
        return pk.softmax(head(pk.mean(pk.relu(x + second(pk.relu(first(x)))), axis=(1, 2))) * 0.01)

    compiled = pk.compile(network)
    for x in (noise(2, 9, 9, 8), noise(1, 4, 30, 8)):
        assert_close(compiled(x), network(x), 1e-5)
    report = compiled.explain(x.shape)
    assert report.native_calls == 1
    assert "fuse_residual" in str(report)
    assert not {"add", "clamp"} & {node.op for node in report.nodes}


def test_residual_that_broadcasts_is_added_apart(linear):
    other = noise(3, 1, 6)
    assert_close(
        pk.compile(lambda x, r: pk.relu(linear(x) + r))(X, other),
        np.maximum(X.astype(float) @ WEIGHT.T + other, 0),
    )


def test_outputs_never_share_memory(linear):
    def network(x):
        y = linear(x)
        return x, y, y, pk.reshape(y, -1)

    outputs = pk.compile(network)(X)
    np.testing.assert_array_equal(outputs[2], linear(X))
    assert not any(np.shares_memory(a, b) for i, a in enumerate([X, *outputs]) for b in outputs[i:])


def test_function_that_reads_shapes_is_traced_for_each():
    flatten = pk.compile(lambda x: pk.reshape(x, (x.shape[1], x.shape[0])))
    assert [flatten(noise(*shape)).shape for shape in ((2, 3), (4, 5))] == [(3, 2), (5, 4)]


@pytest.mark.parametrize(
    "function", [np.linalg.norm, np.exp, lambda x: x.__setitem__(0, 1), lambda x: x if x else -x]
)
def test_what_cannot_be_traced_says_so(function):
    with pytest.raises(pk.UnsupportedError, match="no contents while"):
        pk.compile(function)(X)


def test_traced_values_act_like_arrays():
    def function(x):
        return (
            WEIGHT @ (+x).swapaxes(0, -1) + (x > WEIGHT) * x + np.float32(2) * x + (x > WEIGHT) * x
        ) / x.size

    assert_close(pk.compile(function)(X), function(X))


def test_explain_gives_a_reason_for_every_other_candidate():
    conv = pk.Conv2d(noise(32, 3, 3, 1), groups=32, max_isa="portable")
    (node,) = conv.explain((1, 20, 20, 32)).nodes
    assert node.algorithm == "depthwise"
    assert {"pointwise", "indirect", "first_layer"} <= {loser.name for loser in node.rejected}
    (kernel,) = node.kernels
    assert kernel.isa == "portable"
    assert len(kernel.rejected) == len(conv.registry.kernels["depthwise.f32"]) - 1


def test_work_that_cannot_fit_is_refused_before_allocating():
    with pytest.raises(pk.OutOfMemoryError):
        pk.Conv2d(noise(64, 1, 1, 1), padding=2**20)(noise(1, 1, 1, 1))


def test_subnormals_are_flushed_and_the_callers_mode_is_restored():
    tiny = np.full(4, 1e-40, np.float32)
    assert not pk.Linear(tiny[None])(np.full(4, 1e10)).any()
    assert (tiny * 2 > 0).all()
