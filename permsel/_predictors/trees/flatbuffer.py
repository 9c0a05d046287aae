"""Extract fields by index from a FlatBuffer, the format in which CatBoost serializes a model.

A table starts with a backward offset to its vtable. The vtable is an array of uint16: its size in
bytes, the size of the table, and then the offset of each field within the table. An offset of 0
means that the field has its default value. A field of a vector or table type holds a forward offset
to its content, and a vector starts with its length. All numbers are little-endian.
"""

from struct import unpack_from

import numpy as np
from numpy.typing import DTypeLike

UINT32_SIZE = 4
_VTABLE_HEADER_SIZE = 4


def parse_uint32(buffer: bytes, position: int) -> int:
    return unpack_from("<I", buffer, position)[0]


class FlatBufferTable:
    """Read the fields of the table that the forward offset at `position` refers to."""

    def __init__(self, buffer: bytes, position: int) -> None:
        self._buffer = buffer
        self._start = position + parse_uint32(buffer, position)
        vtable_start = self._start - unpack_from("<i", buffer, self._start)[0]
        vtable_size = unpack_from("<H", buffer, vtable_start)[0]
        n_fields = (vtable_size - _VTABLE_HEADER_SIZE) // 2
        self._field_offsets = unpack_from(
            f"<{n_fields}H", buffer, vtable_start + _VTABLE_HEADER_SIZE
        )

    def get_int8(self, field: int) -> int:
        return self._get_scalar(field, "<b", default=0)

    def get_int32(self, field: int) -> int:
        return self._get_scalar(field, "<i", default=0)

    def get_float32(self, field: int, default: float = 0.0) -> float:
        return self._get_scalar(field, "<f", default)

    def get_table(self, field: int) -> FlatBufferTable:
        return FlatBufferTable(self._buffer, self._locate_field(field))

    def get_tables(self, field: int) -> list[FlatBufferTable]:
        start, length = self._locate_vector(field)
        return [FlatBufferTable(self._buffer, start + UINT32_SIZE * i) for i in range(length)]

    def get_array(self, field: int, dtype: DTypeLike) -> np.ndarray:
        start, length = self._locate_vector(field)
        return np.frombuffer(self._buffer, dtype, count=length, offset=start)

    def _get_scalar[T](self, field: int, number_format: str, default: T) -> T:
        position = self._locate_field(field)
        return unpack_from(number_format, self._buffer, position)[0] if position else default

    def _locate_field(self, field: int) -> int:
        """Return the position of `field` in the buffer, or 0 if it is absent."""
        if field >= len(self._field_offsets) or self._field_offsets[field] == 0:
            return 0
        return self._start + self._field_offsets[field]

    def _locate_vector(self, field: int) -> tuple[int, int]:
        """Return the position of a vector's first element and its length, or zeros if absent."""
        position = self._locate_field(field)
        if not position:
            return 0, 0
        vector_start = position + parse_uint32(self._buffer, position)
        return vector_start + UINT32_SIZE, parse_uint32(self._buffer, vector_start)
