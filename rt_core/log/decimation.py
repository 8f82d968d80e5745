"""Min-max decimation: fewer points for a plotted line, with no spike lost."""

import numpy as np

from qube_rt.rt_core.plant import Array


def decimate(t: Array, values: Array, most: int) -> tuple[Array, Array]:
    """At most `most` points: the minimum and maximum of each interval, ordered by whether it rises or falls."""
    if len(t) <= most:
        return t, values
    starts = np.linspace(0, len(t), most // 2, endpoint=False).astype(int)
    ends = np.append(starts[1:], len(t)) - 1
    extremes = np.column_stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)])
    falling = values[ends] < values[starts]
    extremes[falling] = extremes[falling, ::-1]
    return np.column_stack([t[starts], t[ends]]).ravel(), extremes.ravel()
