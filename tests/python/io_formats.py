"""TensorRT's formats as NumPy has them, from their documented meaning."""

import numpy as np

# How many axes follow the channels, how many channels make a vector, and whether all come last.
FORMATS = {
    "chw2": (2, 2, False),
    "chw4": (2, 4, False),
    "chw16": (2, 16, False),
    "chw32": (2, 32, False),
    "cdhw32": (3, 32, False),
    "hwc": (2, 1, True),
    "hwc8": (2, 8, True),
    "hwc16": (2, 16, True),
    "dhwc": (3, 1, True),
    "dhwc8": (3, 8, True),
}


def laid_out(x, name, padding=0):
    spatial, lanes, channels_last = FORMATS[name]
    axis = x.ndim - spatial - 1
    before, channels, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    groups = -(-channels // lanes)
    shape = (*after, groups * lanes) if channels_last else (groups, *after, lanes)
    buffer = np.full((*before, *shape), padding, x.dtype)
    for c in range(channels):
        place = (
            (..., c) if channels_last else (..., c // lanes, *[slice(None)] * spatial, c % lanes)
        )
        buffer[place] = x.take(c, axis)
    return buffer
