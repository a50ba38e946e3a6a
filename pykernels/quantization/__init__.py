"""Arrays of codes, what they mean, and the conversions between them and floats."""

from pykernels.quantization.activations import CODE_RANGE, DynamicQuantize, emit_encode, range_field
from pykernels.quantization.array import QuantizedArray, record_dequantize, record_quantize, target_of
from pykernels.quantization.coding import SUM_LIMIT, Coding, code_params, parameter_operand, ratio
from pykernels.quantization.compressed import (
    Blocks,
    Decompress,
    compress,
    in_blocks,
    pack_fields,
    unpack_codes,
)
from pykernels.quantization.convert import Conversion, Dequantize, Quantize
from pykernels.quantization.formats import (
    BYTES,
    INT8,
    INT32,
    NARROW_TYPES,
    UINT8,
    Quantization,
    as_quantization,
    check_codes,
    check_parameter_shape,
    code_range,
    parse_code_type,
    spread,
)
from pykernels.quantization.ranges import fit_quantization
