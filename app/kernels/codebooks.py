"""The i-quants' codebooks, from the gguf package, in the form that codebook.h describes."""

import numpy as np
from gguf import quants
from numpy.typing import NDArray

QUANTISATIONS = (
    quants.IQ1_S,
    quants.IQ2_XXS,
    quants.IQ2_XS,
    quants.IQ2_S,
    quants.IQ3_XXS,
    quants.IQ3_S,
)
# Where each column's rank lies in an entry, by the entry's number of columns.
SHIFTS = {4: (0, 4, 8, 12), 8: (0, 4, 2, 6, 8, 12, 10, 14)}


def codebooks() -> dict[int, NDArray[np.uint16]]:
    """The entries of each, by ggml's number for its type."""
    found = {}
    for quantisation in QUANTISATIONS:
        quantisation.init_grid()  # type: ignore[no-untyped-call]
        grid = np.asarray(quantisation.grid).reshape(quantisation.grid_shape)
        ranks = np.searchsorted(quantisation.grid_map, grid)
        found[int(quantisation.qtype)] = (ranks << SHIFTS[grid.shape[1]]).sum(1).astype(np.uint16)
    return found
