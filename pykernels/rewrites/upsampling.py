"""Does work on an image before it is enlarged, where the result is the same."""

from dataclasses import replace

from pykernels.ir import Editor, Node, Stage, Value, apply, rewrite
from pykernels.ops.convolution.op import Conv
from pykernels.ops.resize.op import Resize
from pykernels.ops.unary.epilogue import Epilogue
from pykernels.rewrites.exactness import feeds_step, rounds_products
from pykernels.rewrites.patterns import inputs_of, is_plain, layer_inputs, pointwise_weight, typical_size


@rewrite(Stage.SHAPED, Conv, any_device=True)
def convolve_before_upsampling(editor: Editor, node: Node) -> Value | None:
    """Interpolation mixes pixels with weights that sum to one, so it commutes with a mix of channels."""
    (large, weight, bias, residual), y = layer_inputs(node), node.outputs[0]
    if not (isinstance(resize := large.op, Resize) and editor.is_private(large)):
        return None
    if pointwise_weight(y) is None or residual:
        return None
    assert isinstance(node.op, Conv)
    small, pixel_axes = inputs_of(large)[0], node.op.order[1:-1]
    if not 0 < 2 * typical_size(small) <= typical_size(large) or typical_size(y) > 2 * typical_size(large):
        return None
    if resize.crops or any(axis not in pixel_axes for axis in resize.changes(small.shape)):
        return None
    if resize.sizes:  # they may include the number of channels
        resize = replace(resize, sizes=tuple(y.shape[axis] for axis in resize.axes))
    if resize.sampling.mode == "nearest":
        return apply(resize, apply(node.op, small, weight, bias, None))
    if not rounds_products(node) or feeds_step(editor, y):
        return None
    if not is_plain(y) and typical_size(y) > typical_size(large):
        return None
    result = apply(resize, apply(node.op.with_epilogue(Epilogue()), small, weight, bias, None))
    return node.op.epilogue.applied_to(result)  # an activation does not commute
