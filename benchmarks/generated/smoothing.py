"""Log RB from counts of prior and posterior draws in narrow bins, with an honest error.

The bins are even in the posterior's normal scores. Log RB is the log odds that a draw is from the
posterior, so it is fitted by local quadratic logistic regression. A window is widened while the
fit describes its counts and agrees with the narrower ones. The widest such window only vouches
for the one before it, and their difference counts towards the error.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

HALF_WIDTHS = (3, 6, 11, 20, 36, 64)
# The same counts choose the window and the bins, which the standard error does not allow for.
INFLATION = 1.2


def local_fit(after, before, half):
    """Return the log odds at each bin, their response to each bin's noise, and whether they fit."""
    size, t = len(after), np.arange(-half, half + 1) / (half + 1)
    a, b = (sliding_window_view(np.pad(c, half), len(t)) for c in (after, before))
    n, kernel, powers = a + b, 1 - t**2, t[:, None] ** np.arange(5)
    design, square = powers[:, :3], np.add.outer(range(3), range(3))
    odds = np.log((a + 0.5) / (b + 0.5))
    for _ in range(6):
        p = special.expit(odds)
        variance = n * p * (1 - p)
        inverse = np.linalg.inv(((kernel * variance) @ powers)[:, square] + 1e-9 * np.eye(3))
        score = (kernel * (variance * odds + a - n * p)) @ design
        previous, odds = odds, np.clip(np.einsum("ijk,ik->ij", inverse, score) @ design.T, -25, 25)
    p = special.expit(odds)
    variance = n * p * (1 - p)
    deviance = 2 * (special.rel_entr(a, n * p) + special.rel_entr(b, n * (1 - p))).sum(1)
    freedom = np.maximum((n > 0).sum(1) - 3, 1)
    fits = (deviance < special.chdtri(freedom, 1e-3)) & (abs(odds - previous)[:, half] < 1e-3)
    response = np.zeros((size, size + 2 * half))
    rows = np.arange(size)[:, None]
    response[rows, rows + np.arange(len(t))] = (inverse[:, 0] @ design.T) * kernel * variance**0.5
    enough = np.minimum(a @ kernel, b @ kernel) > 25
    return odds[:, half], response[:, half:-half], fits, enough


def smooth(after, before, rng, replicates):
    """Return the log odds, their errors, where they are resolved, and noisy replicates."""
    size = len(after)
    value = np.log((after + 0.5) / (before + 0.5))
    response = np.diag(np.sqrt(1 / (after + 0.5) + 1 / (before + 0.5)))
    bias, known, widening = np.zeros(size), np.zeros(size, bool), np.ones(size, bool)
    low, high, last = np.full(size, -np.inf), np.full(size, np.inf), None
    for half in HALF_WIDTHS:
        odds, noise, fits, enough = local_fit(after, before, half)
        error = np.linalg.norm(noise, axis=1)
        widening &= ~enough | (fits & (odds > low) & (odds < high))
        low = np.where(enough, np.maximum(low, odds - 3 * error), low)
        high = np.where(enough, np.minimum(high, odds + 3 * error), high)
        if last is not None:
            take = widening & enough & last[2]
            value[take], response[take] = last[0][take], last[1][take]
            bias[take] = (odds - last[0])[take]
            known |= take
        last = odds, noise, enough
    response *= INFLATION
    error = np.hypot(np.linalg.norm(response, axis=1), bias)
    shifts = response @ rng.normal(size=(size, replicates)) + np.outer(
        bias, rng.normal(size=replicates)
    )
    return value, error, known & (error < 0.25), value + shifts.T
