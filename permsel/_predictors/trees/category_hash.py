"""Hash categories as CatBoost does: to the low 32 bits of the CityHash64 (1.0) of their string.

CatBoost exposes this hash only for group IDs, and not for IDs that consist of digits. Those are
hashed by an implementation of CityHash64 for short strings.
"""

from collections.abc import Iterable

import numpy as np

type Category = str | bytes | float

# The constants of CityHash.
_K0 = 0xC3A5C85C97CB3127
_K1 = 0xB492B66FBE98F273
_K2 = 0x9AE16A3B2F90404F
_K3 = 0xC949D7C7509E6557
_K_MUL = 0x9DDFEA08EB382D69

_MODULUS = 2**64
_MAX_SHORT_LENGTH = 32  # in bytes; enough for the digits of any 64-bit integer


def hash_categories(categories: Iterable[Category]) -> np.ndarray:
    """Return the int32 hashes of `categories`, which are strings or integer-valued numbers."""
    from catboost import Pool

    strings = list(map(_encode_category, categories))
    unique_strings = list(dict.fromkeys(strings))  # a Pool rejects a group ID that reappears
    X_placeholder = np.zeros((len(unique_strings), 1), dtype=np.float32)
    pool = Pool(X_placeholder, group_id=unique_strings, thread_count=1)
    hashes = dict(zip(unique_strings, pool.get_group_id_hash().tolist(), strict=True))
    for string in unique_strings:
        if string.isdigit() and len(string) <= _MAX_SHORT_LENGTH:
            hashes[string] = hash_short_string(string)
    return np.array([hashes[string] for string in strings], dtype=np.uint64).astype(np.int32)


def hash_short_string(string: bytes) -> int:
    """Compute the CityHash64 (1.0) of a `string` of 1 to 32 bytes."""
    length = len(string)
    if length < 4:
        y = string[0] + 256 * string[length // 2]
        z = length + 4 * string[-1]
        return _shift_mix((y * _K2) ^ (z * _K3)) * _K2 % _MODULUS
    if length <= 8:
        return _hash_word_pair(length + 8 * _decode_word(string[:4]), _decode_word(string[-4:]))
    if length <= 16:
        a = _decode_word(string[:8])
        b = _decode_word(string[-8:])
        return _hash_word_pair(a, _rotate_right(b + length, length)) ^ b
    a = _decode_word(string[:8]) * _K1
    b = _decode_word(string[8:16])
    c = _decode_word(string[-8:]) * _K2
    d = _decode_word(string[-16:-8]) * _K0
    return _hash_word_pair(
        _rotate_right(a - b, 43) + _rotate_right(c, 30) + d,
        a + _rotate_right(b ^ _K3, 20) - c + length,
    )


def _encode_category(category: Category) -> bytes:
    if isinstance(category, bytes):
        return category
    if isinstance(category, str):
        return category.encode()
    return str(int(category)).encode()


def _decode_word(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _rotate_right(word: int, n_bits: int) -> int:
    word %= _MODULUS
    return ((word >> n_bits) | (word << (64 - n_bits))) % _MODULUS


def _shift_mix(word: int) -> int:
    word %= _MODULUS
    return word ^ (word >> 47)


def _hash_word_pair(low: int, high: int) -> int:
    a = _shift_mix((low ^ high) * _K_MUL)
    b = _shift_mix((high ^ a) * _K_MUL)
    return b * _K_MUL % _MODULUS
