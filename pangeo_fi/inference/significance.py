"""From the draws of many runs and links to p-values that hold for all of them together. Draw 0 is the real one."""

import numpy as np

# The copies of an input follow a fitted model, which is never quite the true one. So the real draw must beat them by
# a margin, in standard deviations of one run's draws. Averaging members shrinks their spread but not the model's
# error, so the margin grows by a share of what averaging took off the spread.
_MARGIN = 0.3
_MARGIN_OF_MEMBERS = 0.45


def pooled(strengths: np.ndarray) -> np.ndarray:
    """From (member, draw, ...) to (draw, ...), on a scale that all links share, and less the margin.

    Every member's copies got the same signs. So members that share their input, or a forced response, count for no
    more than they add.
    """
    mean = strengths.mean(0, dtype=float)
    spread = np.maximum(mean[1:].std(0), 1e-3)
    spread_of_one = np.maximum(strengths[:, 1:].std(1).mean(0), 1e-3)
    scores = (mean - mean[1:].mean(0)) / spread
    scores[0] -= (_MARGIN * spread_of_one + _MARGIN_OF_MEMBERS * (spread_of_one - spread)) / spread
    return scores


def step_down(scores: np.ndarray) -> np.ndarray:
    """From (hypothesis, draw) to p-values, adjusted by the largest score of each draw (Westfall and Young 1993).

    A hypothesis that is rejected no longer raises the bar for the rest. One with missing scores gets NaN.
    """
    tested = np.flatnonzero(np.isfinite(scores).all(1))
    weakest_first = tested[np.argsort(scores[tested, 0])]
    largest = np.maximum.accumulate(scores[weakest_first, 1:])
    as_large = (largest >= scores[weakest_first, :1]).sum(1)
    p = np.full(len(scores), np.nan)
    p[weakest_first] = np.maximum.accumulate((1 + as_large[::-1]) / scores.shape[1])[::-1]
    return p
