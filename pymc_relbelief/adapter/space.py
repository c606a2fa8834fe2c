"""Flat coordinates for a set of free variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.laws import Array


@dataclass(frozen=True)
class Space:
    """Where each variable's unconstrained value lies in a point."""

    shapes: Mapping[str, tuple[int, ...]]
    columns: Mapping[str, slice]
    continuous: Array
    example: Array  # one point, as a batch, whose integers the model allows

    @classmethod
    def of(cls, arrays: Mapping[str, Array]) -> Space:
        """Lay out batches of unconstrained values, keyed by their random variable's name."""
        sizes = [array[0].size for array in arrays.values()]
        ends = np.cumsum(sizes)
        return cls(
            {name: array.shape[1:] for name, array in arrays.items()},
            {n: slice(end - size, end) for n, size, end in zip(arrays, sizes, ends, strict=True)},
            np.repeat([array.dtype.kind == "f" for array in arrays.values()], sizes),
            np.nan_to_num(flatten([array[:1] for array in arrays.values()]), posinf=0, neginf=0),
        )

    @property
    def names(self) -> list[str]:
        """The variables, in order."""
        return list(self.shapes)

    def pack(self, arrays: Mapping[str, Array]) -> Array:
        """Join the variables into points of shape (n, dimension)."""
        return flatten([arrays[name] for name in self.shapes])

    def unpack(self, points: Array) -> dict[str, Array]:
        """Split points into the variables."""
        arrays = {}
        for name, columns in self.columns.items():
            array = points[:, columns].reshape(len(points), *self.shapes[name])
            arrays[name] = array if self.continuous[columns].all() else array.astype(np.int64)
        return arrays


def flatten(arrays: Sequence[Array]) -> Array:
    """Join batches of any shapes into one float matrix with a row for each point."""
    return np.concatenate([a.reshape(len(a), -1) for a in arrays], axis=1, dtype=np.float64)
