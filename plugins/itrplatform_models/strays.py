"""Finding the numbers that lie far from all others, such as a 999999 that stands for "unknown"."""

import numpy as np

from itrplatform import Floats

_SPANS = 2.5
_MOST_CODES, _MOST_SHARE = 5, 0.01
_CONTINUOUS_VALUES, _ROWS_OF_A_CODE = 100, 10


def fences(present: Floats) -> tuple[float, float]:
    """The limits beyond which a number is a stray, given a column's sorted values without gaps.

    The body of the column is the densest half of its distinct values, and every value that can be reached
    from there without a long jump. A few values may be left outside; more than that belong to the body.
    """
    if not len(present) or present[0] == present[-1]:
        return -np.inf, np.inf
    (starts,) = np.concatenate([[True], present[1:] != present[:-1], [True]]).nonzero()
    values, counts = present[starts[:-1]], starts[1:] - starts[:-1]
    steps = max((len(values) - 1) // 2, 1)
    first = int(np.argmin(values[steps:] - values[:-steps]))
    core = values[first + steps] - values[first]
    most = max(_MOST_CODES, int(_MOST_SHARE * len(values)))

    def reach(span: Floats) -> Floats:
        # The longer a tail is already, the longer the jumps that are natural in it.
        return np.asarray(_SPANS * span * np.sqrt(span / core))

    def end(outwards: slice, sign: int) -> float:
        rising = sign * values[outwards]
        start = max(steps, len(rising) - 1 - most)
        jump, span = rising[start + 1 :] - rising[start:-1], rising[start:-1] - rising[0]
        # Far out in a continuous column, no value recurs by chance, so a shorter jump gives it away.
        code = (counts[outwards][start + 1 :] >= _ROWS_OF_A_CODE) & (len(values) >= _CONTINUOUS_VALUES)
        (breaks,) = (jump > np.where(code, span / 2, reach(span))).nonzero()
        return float(sign * rising[start + breaks[0] if len(breaks) else -1])

    low, high = end(slice(first + steps, None, -1), -1), end(slice(first, None), 1)
    margin = float(reach(np.array(high - low)))
    # A fence stops short of the nearest stray.
    below, above = values[values < low], values[values > high]
    return (
        low - min([margin, *(low - below[-1:]) / 2]),
        high + min([margin, *(above[:1] - high) / 2]),
    )


def usual_mean(column: Floats) -> float:
    """The mean without gaps and strays."""
    low, high = fences(np.sort(column[~np.isnan(column)]).astype(float))
    usual = column[(column >= low) & (column <= high)]
    return float(usual.sum(dtype=float) / max(len(usual), 1))
