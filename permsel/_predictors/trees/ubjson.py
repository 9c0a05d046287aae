"""Extract values by key from XGBoost's Universal Binary JSON, without decoding the document.

Numbers are big-endian, and a one-letter *marker* gives their type. XGBoost writes every length as
the marker `L` and 8 bytes:

    key             L <length> <text>
    string          S L <length> <text>
    typed array     [ $ <marker> # L <length> <number>...
    untyped array   [ # L <length> (<marker> <number>)...
"""

import struct
from collections.abc import Iterator

import numpy as np

# Maps a marker's byte to a format that both `struct` and NumPy accept.
_FORMAT_OF_MARKER = {
    ord("i"): ">b",
    ord("U"): ">B",
    ord("I"): ">h",
    ord("l"): ">i",
    ord("L"): ">q",
    ord("d"): ">f",
    ord("D"): ">d",
}
_LENGTH_SIZE = 8


def parse_typed_arrays(document: bytes, key: str) -> list[np.ndarray]:
    """Return all typed arrays with this `key`, in document order."""
    return [
        np.frombuffer(payload, dtype=number_format)
        for number_format, payload in _iter_typed_arrays(document, key)
    ]


def concatenate_typed_arrays(document: bytes, key: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenation of all typed arrays with this `key`, and their lengths.

    The arrays must have the same type.
    """
    number_formats, payloads = zip(*_iter_typed_arrays(document, key), strict=True)
    values = np.frombuffer(b"".join(payloads), dtype=number_formats[0])
    return values, np.array(list(map(len, payloads))) // values.itemsize


def parse_last_untyped_array(document: bytes, key: str) -> np.ndarray:
    """Return the last untyped array with this `key`, or an empty array if there is none."""
    prefix = _encode_key(key) + b"[#L"
    prefix_start = document.rfind(prefix)
    numbers: list[float] = []
    if prefix_start >= 0:
        length, offset = _parse_length(document, prefix_start + len(prefix))
        for _ in range(length):
            number_format = _FORMAT_OF_MARKER[document[offset]]
            numbers += struct.unpack_from(number_format, document, offset + 1)
            offset += 1 + struct.calcsize(number_format)
    return np.array(numbers)


def parse_last_string(document: bytes, key: str) -> str:
    """Return the last string with this `key`."""
    prefix = _encode_key(key) + b"SL"
    length, start = _parse_length(document, document.rindex(prefix) + len(prefix))
    return document[start : start + length].decode()


def _iter_typed_arrays(document: bytes, key: str) -> Iterator[tuple[str, bytes]]:
    """Yield the number format and the payload of each typed array with this `key`."""
    prefix = _encode_key(key) + b"[$"
    stop = 0
    while (prefix_start := document.find(prefix, stop)) >= 0:
        marker_offset = prefix_start + len(prefix)
        number_format = _FORMAT_OF_MARKER[document[marker_offset]]
        length, start = _parse_length(document, marker_offset + 3)  # after the marker and "#L"
        stop = start + length * struct.calcsize(number_format)
        yield number_format, document[start:stop]


def _parse_length(document: bytes, offset: int) -> tuple[int, int]:
    """Return the length that is stored at `offset`, and the offset that follows it."""
    stop = offset + _LENGTH_SIZE
    return int.from_bytes(document[offset:stop]), stop


def _encode_key(key: str) -> bytes:
    return b"L" + len(key).to_bytes(_LENGTH_SIZE) + key.encode()
