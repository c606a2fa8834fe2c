"""Fold the replicates into probabilities and their errors, in memory that does not grow."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from scipy import ndimage, special

from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.simulation.ladder import EXACT
from pymc_relbelief.core.simulation.statistics import CLEAR
from pymc_relbelief.core.simulation.study import NODES, Query

FOLDS = 16
KEPT_VALUES = 4000
MAX_ATOMS = 4000
TIE_ERRORS = 3.5  # a recurring data set this near the threshold, in standard errors,
TIE_MARGIN = 1e-3  # plus this for the error of quadrature,
TIE_MCSE = 0.01  # ties if its error is no larger than this
MAX_UNKNOWN_SHARE = 0.1
MAX_MISREAD_SHARE = 0.15


class Fate(IntEnum):
    """What became of a data set. The first three are the methods that resolved it."""

    LAPLACE = 0
    SHARED = 1
    REFIT = 2
    UNRESOLVED = 3
    FAILED = 4  # it could not be simulated
    RARE = 5  # the prior could not be conditioned on its value
    IMPOSSIBLE = 6  # the quantity cannot take its value


UNKNOWN = {
    Fate.UNRESOLVED: "fits_failed",
    Fate.FAILED: "simulations_failed",
    Fate.RARE: "rare_value",
}


@dataclass
class Outcomes:
    """The data sets of one replicate."""

    query: Array
    cell: Array  # the node's stratum
    fate: Array
    value: Array
    margin: Array  # over the threshold
    mcse: Array
    identity: Array  # of a data set that recurs in other replicates; NaN for the others
    observed: tuple[float, float] = (np.nan, np.nan)  # the real data's statistic and its error
    work: float = 0.0

    @classmethod
    def blank(cls, query: Array, cell: Array, fate: Array) -> Outcomes:
        """Return outcomes of which only the fates are known."""
        value, margin, mcse = np.full((3, len(query)), np.nan)
        return cls(query, cell, fate, value, margin, mcse, np.full((len(query), 2), np.nan))


@dataclass(frozen=True)
class Probability:
    """An estimate. Unless the status is "ok", it is withheld as NaN."""

    value: float
    mcse: float
    sampling_mcse: float  # the part that more data sets reduce
    fates: Array  # the number of data sets that met each Fate
    status: str = "ok"

    @property
    def count(self) -> int:
        """The number of data sets."""
        return int(self.fates.sum())


@dataclass
class _Atom:
    """A recurring data set near the threshold, whose readings are pooled before it is judged."""

    counts: Array = field(default_factory=lambda: np.zeros((FOLDS, NODES), np.float32))
    precision: float = 0.0
    weighted: float = 0.0


class Tally:
    """Running sums over replicates, by query, fold of the replicates, and stratum."""

    def __init__(self, queries: Sequence[Query]) -> None:
        self._signs = np.array([query.sign for query in queries])
        self._counts, self._hits = np.zeros((2, len(queries), FOLDS, NODES))
        self._drift, self._misread = np.zeros((2, len(queries), NODES))
        self.fates = np.zeros((len(queries), len(Fate)), int)
        self._atoms: list[dict[tuple, _Atom]] = [{} for _ in queries]
        self._observed = np.zeros(4)
        self.values = np.zeros(0)
        self.replicates, self.work = 0, 0.0

    def add(self, outcomes: Outcomes) -> None:
        """Fold in one replicate."""
        fold, query, cell = self.replicates % FOLDS, outcomes.query, outcomes.cell
        self.replicates += 1
        self.work += outcomes.work
        known = outcomes.fate <= Fate.REFIT
        margin = self._signs[query] * outcomes.margin
        scores = np.where(np.abs(margin) <= EXACT, np.inf, margin / outcomes.mcse)
        close = (np.abs(margin) < CLEAR * outcomes.mcse + TIE_MARGIN) & (np.abs(margin) > EXACT)
        near = np.flatnonzero(known & close & ~np.isnan(outcomes.identity[:, 0]))
        keys = np.c_[query[near], outcomes.identity[near]]
        for key, first in zip(*np.unique(keys, axis=0, return_index=True), strict=True):
            atoms, row = self._atoms[int(key[0])], near[first]
            if tuple(key) in atoms or len(atoms) < MAX_ATOMS:
                atom, copies = (
                    atoms.setdefault(tuple(key), _Atom()),
                    near[(keys == key).all(axis=1)],
                )
                precision = max(outcomes.mcse[row], EXACT) ** -2
                atom.counts[fold] += np.bincount(cell[copies], minlength=NODES)
                atom.precision += precision
                atom.weighted += precision * margin[row]
                scores[copies] = -np.inf
        # What is unknown counts as half, and its share enters the error.
        hits = np.where(known, scores > 0, 0.5 * (outcomes.fate != Fate.IMPOSSIBLE))
        # Adding the readings' noise once more moves the share as far as it did the first time.
        drift = np.where(known, special.ndtr(scores) - hits, 0)
        np.add.at(self._counts[:, fold], (query, cell), 1)
        np.add.at(self._hits[:, fold], (query, cell), hits)
        np.add.at(self._drift, (query, cell), drift)
        np.add.at(self._misread, (query, cell), np.abs(drift))
        np.add.at(self.fates, (query, outcomes.fate), 1)
        self.values = np.r_[self.values, outcomes.value[known]][:KEPT_VALUES]
        value, mcse = outcomes.observed
        if np.isfinite(value):
            self._observed += [1, value, value**2, mcse**2]

    def observed(self) -> tuple[float, float]:
        """Return the statistic of the real data and its error."""
        count, total, squares, variance = self._observed
        if count < self.replicates / 2:
            return np.nan, np.nan
        # Part of a reading's error is that of quadrature, which replicates share.
        between = (squares - total**2 / count) / max(count - 1, 1)
        return float(total / count), float(np.sqrt(max(between / count, variance / count / 4)))

    def probability(self, *queries: int) -> Probability:
        """Estimate one query's probability, or the mean over strata of the largest of several."""
        index = list(queries)
        counts, fates = self._counts[index], self.fates[index].sum(axis=0)
        judged = [self._judge_atoms(query) for query in queries]
        hits = self._hits[index] + [hits for hits, _ in judged]
        # Each fold takes the side that the other folds favour, since a maximum of noisy
        # estimates is too large.
        near_hits, near_counts = ndimage.convolve1d([hits, counts], [1, 3, 1], mode="nearest")
        all_hits, all_counts = (a.sum(axis=1, keepdims=True) for a in (near_hits, near_counts))
        chosen = np.argmax((all_hits - near_hits) / np.maximum(all_counts - near_counts, 1), 0)[
            None
        ]
        best = np.argmax(all_hits / np.maximum(all_counts, 1), axis=0)[None]
        inflated = (
            np.take_along_axis(hits, best, 0).sum() / np.take_along_axis(counts, best, 0).sum()
        )
        hits, counts = (np.take_along_axis(a, chosen, 0)[0].sum(axis=1) for a in (hits, counts))
        total, folds = counts.sum(), np.count_nonzero(counts)
        value = hits.sum() / total
        between = np.sum((hits - value * counts) ** 2) / total**2 * folds / max(folds - 1, 1)
        shrunk = (hits.sum() + 1) / (total + 2)
        sampling = np.sqrt(max(between, shrunk * (1 - shrunk) / total))
        # That choice errs low, and a choice by all the folds errs high.
        sampling = np.hypot(sampling, (inflated - value) / 2)
        unknown = {status: fates[fate] / fates.sum() for fate, status in UNKNOWN.items()}
        inner = [
            self._drift[index].sum() / fates.sum(),
            sum(unknown.values()) / 2,
            sum(error for _, error in judged) / fates.sum(),
        ]
        status = "ok"
        if sum(unknown.values()) > MAX_UNKNOWN_SHARE:
            status = max(unknown, key=unknown.__getitem__)
        elif self._misread[index].sum() > MAX_MISREAD_SHARE * fates.sum():
            status = "indistinct"
        if status != "ok":
            return Probability(np.nan, np.nan, np.nan, fates, status)
        mcse = float(np.linalg.norm([sampling, *inner]))
        return Probability(float(value), mcse, float(sampling), fates)

    def _judge_atoms(self, query: int) -> tuple[Array, float]:
        """Return the hits among the recurring data sets, and the error of their number."""
        hits, tie_error, variance = np.zeros((FOLDS, NODES)), 0.0, 0.0
        for atom in self._atoms[query].values():
            mcse, count = atom.precision**-0.5, float(atom.counts.sum())
            score = atom.weighted / atom.precision / mcse
            if abs(score) > TIE_ERRORS + TIE_MARGIN / mcse:
                hits += atom.counts * (score > 0)
            elif mcse <= TIE_MCSE:
                hits += atom.counts
                # It may be a near miss, and the more likely so the wider the window is.
                tie_error += count * mcse / (2 * TIE_MCSE)
            else:
                hits += atom.counts * special.ndtr(score)
                variance += (count / 2) ** 2
        return hits, float(np.hypot(tie_error, np.sqrt(variance)))
