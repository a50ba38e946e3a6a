"""The quantized form of each product."""

from pykernels.graph.op import Op
from pykernels.ops.convolution.op import Conv
from pykernels.ops.epilogue import Epilogue, WithEpilogue
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.linear.op import Dense
from pykernels.ops.quantized.coding import Coding
from pykernels.ops.quantized.convolution import QuantizedConv
from pykernels.ops.quantized.matmul import QuantizedMatMul
from pykernels.ops.quantized.product import Channels, QuantizedProduct
from pykernels.ops.quantized.transposed import QuantizedConvTranspose
from pykernels.ops.transposed_convolution.op import ConvTranspose

FORMS: dict[type[Op], type[QuantizedProduct]] = {
    Conv: QuantizedConv,
    ConvTranspose: QuantizedConvTranspose,
    Dense: QuantizedMatMul,
    MatMul: QuantizedMatMul,
}


def quantized_form(op: WithEpilogue, source: Coding, channels: Channels) -> QuantizedProduct:
    return FORMS[type(op)](op.with_epilogue(Epilogue()), source, channels, epilogue=op.epilogue)
