"""The built-in plugin of importers. Their parsers load only when a file needs them."""

from collections.abc import Mapping

from pykernels.errors import UnsupportedError
from pykernels.graph.importing import Imported, Importer, ImportRule, Source
from pykernels.graph.options import Options
from pykernels.registry.hooks import Register, hookimpl


def _read_onnx(source: Source, rules: Mapping[str, ImportRule], options: Options) -> Imported:
    try:
        from pykernels.importers.onnx.reader import read
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"reading ONNX files needs the `onnx` extra of pykernels ({error})") from error
    return read(source, rules, options)


@hookimpl
def register_importers(register: Register) -> None:
    # An ONNX file is a protobuf message that starts with field 1, the IR version.
    register(Importer("onnx", lambda content: content[:1] == b"\x08", _read_onnx))
