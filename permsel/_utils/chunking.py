"""Split index arrays into chunks, to bound the memory of vectorized computations."""

import numpy as np


def split_into_chunks(indices: np.ndarray, chunk_size: int) -> list[np.ndarray]:
    """Split `indices` into consecutive views of at most `chunk_size` elements.

    An empty array gives one empty chunk, so the results of all chunks can always be concatenated.
    """
    return np.split(indices, range(chunk_size, len(indices), chunk_size))
