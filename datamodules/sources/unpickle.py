"""Pickles of arrays and plain containers, read without running their code or holding their arrays in memory."""

import codecs
import mmap
import pickle
import struct
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from datamodules.system.errors import UserError

_MAPPED_FROM = 256  # bytes; a shorter string is a key or a name, and is copied


class _Pending:
    """Stands for a dtype or an array until the pickle has given its state."""

    value: Any = None


class _Dtype(_Pending):
    def __init__(self, code: str, *_: object) -> None:
        self.value = np.dtype(code)
        if self.value.kind not in "biufSU":
            raise pickle.UnpicklingError(f"it holds an array of {self.value}, not of numbers or text")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.value = self.value.newbyteorder(state[1])


class _Array(_Pending):
    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.value = _from_buffer(data, dtype, shape, "F" if fortran else "C")


def _from_buffer(data: Any, dtype: _Dtype, shape: tuple[int, ...], order: Any = "C") -> np.ndarray:
    data = data.encode("latin1") if isinstance(data, str) else data  # Python 2 wrote bytes as str
    return np.frombuffer(data, dtype.value).reshape(shape, order=order)


_ADMITTED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: _from_buffer(data, dtype, ()).item(),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin1"),
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "defaultdict"): defaultdict,
    **{(module, kind.__name__): kind for module in ("builtins", "__builtin__") for kind in (list, dict, set, int)},
}


def _mapping(length_format: str, copy: Callable[[memoryview], object]) -> Callable[["_Unpickler"], None]:
    """An opcode handler that leaves a long string where it lies in the mapped file."""

    def load(self: Any) -> None:
        (length,) = struct.unpack(length_format, self.file.read(struct.calcsize(length_format)))
        start = self.file.tell()
        self.file.seek(start + length)
        data = self.view[start : start + length]
        self.append(data if length >= _MAPPED_FROM else copy(data))

    return load


class _Unpickler(pickle._Unpickler):
    """The Python unpickler, because the C one lets no opcode be replaced."""

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.BINSTRING[0]: _mapping("<I", lambda data: str(data, "latin1")),
        pickle.BINBYTES[0]: _mapping("<I", bytes),
        pickle.BINBYTES8[0]: _mapping("<Q", bytes),
        pickle.BYTEARRAY8[0]: _mapping("<Q", bytes),
        pickle.READONLY_BUFFER[0]: lambda _: None,
        pickle.FRAME[0]: lambda self: self.file.read(8),  # frames only serve buffering, which would copy
    }

    def __init__(self, file: mmap.mmap) -> None:
        super().__init__(file, encoding="latin1")
        self.file, self.view = file, memoryview(file)

    def find_class(self, module: str, name: str) -> Any:
        try:
            return _ADMITTED[module.replace("numpy._core", "numpy.core"), name]
        except KeyError:
            raise pickle.UnpicklingError(
                f"it asks for {module}.{name}; only arrays and plain containers are read"
            ) from None


def _resolved(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.decode() if isinstance(key, bytes) else key: _resolved(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_resolved(item) for item in value]
    return value.value if isinstance(value, _Pending) else value


def load_pickle(path: Path) -> Any:
    """Its content, with arrays as read-only views of the file."""
    with path.open("rb") as file:
        refuse_web_page(path)
        try:
            return _resolved(_Unpickler(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).load())
        except (
            pickle.UnpicklingError,
            EOFError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            struct.error,
        ) as error:
            cause = error if isinstance(error, pickle.UnpicklingError) else "it is empty, cut short or no pickle"
            raise UserError(f"{path} cannot be read: {cause}. Download it again, or use another layout.") from error


def refuse_web_page(path: Path, origin: str | None = None) -> None:
    with path.open("rb") as file:
        if file.read(256).removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"<", b'{"')):
            raise UserError(
                f"{origin or path} is a web page, not data: the server sent an error or a sign-in page. "
                "Download it in a browser."
            )
