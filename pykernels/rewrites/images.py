"""Questions that rewrites of convolution networks ask once shapes are known."""

from pykernels.ir import Value
from pykernels.native.memory import Array
from pykernels.ops.convolution.op import Conv
from pykernels.ops.unary.epilogue import Epilogue, WithEpilogue
from pykernels.plan import Shape


def shape(value: Value | None) -> Shape:
    assert value and value.spec
    return value.spec.shape


def is_plain(value: Value) -> bool:
    return isinstance(value.op, WithEpilogue) and value.op.epilogue == Epilogue()


def pointwise_weight(value: Value) -> Array | None:
    """The constant float32 weight of the convolution that makes `value`, if it maps each pixel alone."""
    if not (value.producer and type(op := value.op) is Conv and op.groups == 1):
        return None
    weight = value.producer.inputs[1]
    if not weight or weight.data is None or weight.dtype != "float32":
        return None
    is_padded = not isinstance(op.window.padding, str) and any(op.window.padding)
    return None if is_padded or {*weight.data.shape[1:-1], *op.window.stride} != {1} else weight.data
