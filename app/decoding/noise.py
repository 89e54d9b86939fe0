"""Gumbel noise that is a function of seed, position and token id, and of nothing else."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

HIGH_NOISE_SHARE = 1 / 64  # guessed
HIGH_NOISE = -math.log(-math.log(1 - HIGH_NOISE_SHARE))  # the noise that this share exceeds
_GOLDEN, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_MASK = 2**64 - 1

Ids = NDArray[np.intp]
Floats = NDArray[np.float64]


def gumbel_noise(seed: int, position: int, ids: Ids) -> Floats:
    """Counter-based, so that only the tokens that pass the filters need any."""
    key = _position_key(seed, position)
    # Few tokens usually pass the filters, and for so few plain integers are quicker than NumPy.
    if len(ids) <= 12:
        few = [_mix(key + token * _GOLDEN) >> 12 for token in ids.tolist()]
        return np.array([-math.log(-math.log((bits + 0.5) * 2.0**-52)) for bits in few])
    many = _mix(ids.astype(np.uint64) * _GOLDEN + key) >> 12
    return np.asarray(-np.log(-np.log((many + 0.5) * 2.0**-52)))


@lru_cache(maxsize=128)  # the drafters and the target ask about the same positions
def high_noise_ids(seed: int, position: int, size: int) -> Ids:
    """The tokens whose noise is at least HIGH_NOISE: those whose hash is highest.

    This is `_mix` in place, less its last step, which leaves the high bits as they are.
    """
    bits = _spread_ids(size) + np.uint64(_position_key(seed, position))
    shifted = bits >> np.uint64(30)
    bits ^= shifted
    bits *= np.uint64(_FIRST)
    bits ^= np.right_shift(bits, np.uint64(27), out=shifted)
    bits *= np.uint64(_SECOND)
    return np.flatnonzero(bits >= np.uint64(2**64 - int(HIGH_NOISE_SHARE * 2**64)))


@lru_cache(maxsize=2)
def _spread_ids(size: int) -> NDArray[np.uint64]:
    return np.arange(size, dtype=np.uint64) * np.uint64(_GOLDEN)


@lru_cache(maxsize=256)
def _position_key(seed: int, position: int) -> int:
    return int(_mix(_mix(seed + _GOLDEN) + position * _GOLDEN))


def _mix(bits: Any) -> Any:
    """SplitMix64's output function, for an int or an array of uint64."""
    bits = bits & _MASK
    bits = ((bits ^ (bits >> 30)) * _FIRST) & _MASK
    bits = ((bits ^ (bits >> 27)) * _SECOND) & _MASK
    return bits ^ (bits >> 31)
