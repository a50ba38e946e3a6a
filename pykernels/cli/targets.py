"""Turns command-line words into something to run, and the arrays to run it on."""

import ast
import pkgutil
import re
import warnings
import zipfile
from collections.abc import Sequence
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pykernels import api as pk
from pykernels.errors import ArgumentError, ModelError
from pykernels.native.memory import Array, check_fits
from pykernels.program import Model, StagedProgram, TensorInfo

SHAPE = re.compile(r"(\d+(?:[x,]\d+)*)(?::(\w+))?")
SHORT_TYPES = {"f": "float", "i": "int", "u": "uint"}


class Sample(NamedTuple):
    """An array to make up. Without a type of its own, it takes the one that its reader expects."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any] | None = None


def sample_array(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Seeded noise. Wide integers are all 1, which is valid as an index, a mask or a count."""
    check_fits(4 * int(np.prod(shape, dtype=object)), f"an input of shape {tuple(shape)}")
    rng = np.random.default_rng(0)
    if dtype.kind == "f":
        return rng.standard_normal(shape, np.float32).astype(dtype, copy=False)
    if dtype.kind in "iu" and dtype.itemsize == 1:
        return rng.integers(0, 256, shape, np.uint8).view(dtype)
    return np.ones(shape, dtype)


def _array(value: Any, usual: np.dtype[Any] | None = None) -> Any:
    if isinstance(value, Sample):
        return sample_array(value.shape, value.dtype or usual or np.dtype(np.float32))
    return value


def _read_arrays(path: str) -> Any:
    try:
        loaded = np.load(path)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise ArgumentError(f"cannot read {path!r}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ArgumentError(f"{path!r} is not a complete .npy or .npz file of numbers") from error


def _parse_dtype(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(re.sub(r"^[fiu](?=\d)", lambda match: SHORT_TYPES[match[0]], name))
    except TypeError:
        raise ArgumentError(f"the type is {name!r}; expected one such as f32, f16, i8, u8 or i64") from None


def _parse_value(word: str, is_named: bool) -> Any:
    """After `name=`, 3 and 3,3 are numbers; a shape there needs an "x" or a type, as in 3x3 or 3:f32."""
    if word.lower().endswith((".npy", ".npz")):
        return _read_arrays(word)
    if (match := SHAPE.fullmatch(word)) and (not is_named or "x" in word or match[2]):
        shape = tuple(map(int, re.split("[x,]", match[1])))
        return Sample(shape, _parse_dtype(match[2]) if match[2] else None)
    if not is_named:
        raise ArgumentError(
            f"{word!r} is not a shape such as 1x224x224x3, a .npy or .npz file, or NAME=VALUE"
        )
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(word, word))
    except (ValueError, SyntaxError):
        return word


def _parse_words(words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    positional, named = [], {}
    for word in words:
        name, _, rest = ("", "", word) if Path(word).is_file() else word.rpartition("=")
        value = _parse_value(rest, bool(name))
        if name and isinstance(value, dict):
            if name not in value:
                raise ArgumentError(f"{rest!r} holds {list(value)}; expected an array named {name!r}")
            named[name] = value[name]
        elif name:
            named[name] = value
        elif isinstance(value, dict):
            named |= value
        else:
            positional.append(value)
    return positional, named


def _default_input(info: TensorInfo) -> Sample:
    shape = tuple(size if isinstance(size, int) else 1 for size in info.shape or ())
    if shape != info.shape:
        warnings.warn(
            f"input {info.name!r} has the open shape {info.shape}; using {shape}. "
            f"Give another as {info.name}=SHAPE",
            stacklevel=1,
        )
    return Sample(shape)


def open_model(
    path: Path, words: Sequence[str], options: dict[str, Any], *, make_up_inputs: bool = True
) -> tuple[Model, list[Array]]:
    positional, named = _parse_words(words)
    model = pk.load(path, **options)
    names = [info.name for info in model.inputs]
    unnamed = [name for name in names if name not in named]
    given = dict(zip(unnamed, positional, strict=False)) | named
    has_too_many = len(positional) > len(unnamed) or given.keys() - set(names)
    if has_too_many or (len(given) < len(names) and not make_up_inputs):
        raise ArgumentError(
            f"the model takes the inputs {names}, "
            f"but was given {list(named)} by name and {len(positional)} by position"
        )
    values = [
        _array(given[info.name] if info.name in given else _default_input(info), info.dtype)
        for info in model.inputs
    ]
    return model, model.arrays_from(values)


def _find_operator(name: str) -> Any:
    if ":" in name:
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise ArgumentError(
                f"{name!r} is neither a file nor an importable MODULE:NAME ({error})"
            ) from error
    public = {key.lower(): getattr(pk, key) for key in dir(pk)}
    homes = {key: getattr(item, "__module__", "") for key, item in public.items()}
    operators = sorted(key for key, home in homes.items() if home.startswith("pykernels.ops"))
    if name.lower() in operators:
        return public[name.lower()]
    if name.isidentifier():
        raise ArgumentError(f"{name!r} is neither a file nor one of the operators: {', '.join(operators)}")
    raise ModelError(f"cannot read {name!r}: no such file")


def _open_operator(
    name: str, words: Sequence[str], options: dict[str, Any]
) -> tuple[StagedProgram, list[Array]]:
    operator, (positional, named) = _find_operator(name), _parse_words(words)
    parameters = {key: _array(value) for key, value in named.items()}
    is_class = isinstance(operator, type)
    # For a class, some Python versions would describe __new__.
    expected = signature(partial(operator.__init__, None) if is_class else operator)
    try:
        expected.bind(*([] if is_class else positional), **parameters)
    except TypeError as error:
        raise ArgumentError(f"{name}: {error}; its parameters are {', '.join(expected.parameters)}") from None
    if not positional:
        raise ArgumentError(f"{name}: give the shape of each input, such as 1x56x56x64")
    if is_class:
        program = operator(**parameters, **options)
    else:
        program = pk.compile(lambda *inputs: operator(*inputs, **parameters), **options)
    values = [_array(value, program.usual_dtype(position)) for position, value in enumerate(positional)]
    return program, program.arrays_from(values)


def open_target(name: str, words: Sequence[str] | None, **options: Any) -> tuple[StagedProgram, list[Array]]:
    """`name` is a model file, a public operator, or MODULE:NAME."""
    if Path(name).is_file():
        return open_model(Path(name), words or [], options)
    return _open_operator(name, words or [], options)
