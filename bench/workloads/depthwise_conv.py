"""Quantised 3x3 depthwise convolution of 96 channels, NHWC, 8 bits in and out, padded with the zero point."""

import halide as hl
import numpy as np

from common import Case, Schedule, Size, c, x, xi, xo, y, yi, yo
from common import image_param, picture, pipeline, quantise, require_dense, scalar_param

CHANNELS = 96
LARGE = (112, 112, 8)  # width, height, batch
ZERO = 120


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", [CHANNELS, *LARGE])
    weights = image_param(hl.Int(8), "weights", [CHANNELS, 3, 3])
    bias, scale = (image_param(hl.Int(32), name, [CHANNELS]) for name in ("bias", "scale"))
    zero = scalar_param(hl.UInt(8), "zero", ZERO)
    n, co, ci, task = hl.vars("n co ci task")
    centred, wide_weights, total, out = hl.funcs("centred wide_weights total out")

    bounds = [(0, CHANNELS)] + [(image.dim(d).min(), image.dim(d).extent()) for d in (1, 2)]
    padded = hl.BoundaryConditions.constant_exterior(image, zero, bounds)
    centred[c, x, y, n] = hl.i16(padded[c, x, y, n]) - hl.i16(zero)
    wide_weights[c, x, y] = hl.i16(weights[c, x, y])
    taps = [(dx, dy) for dy in range(3) for dx in range(3)]
    products = (hl.i32(wide_weights[c, dx, dy]) * centred[c, x + dx - 1, y + dy - 1, n] for dx, dy in taps)
    total[c, x, y, n] = bias[c] + sum(products)
    scaled = hl.rounding_shift_right(total[c, x, y, n] * scale[c], 20)
    out[c, x, y, n] = hl.u8_sat(hl.saturating_add(hl.i16_sat(scaled), hl.i16(zero)))

    out.output_buffer().dim(0).set_bounds(0, CHANNELS).dim(1).set_stride(CHANNELS)
    if schedule == "cpu":
        # The weights of 16 channels stay in registers along a row.
        out.split(c, co, ci, 16).split(y, yo, yi, 14).reorder(ci, x, co, yi, yo, n)
        out.vectorize(ci).fuse(yo, n, task).parallel(task)
        centred.store_at(out, task).compute_at(out, yi).vectorize(c, 16)
        wide_weights.compute_root().vectorize(c, 16)
    elif schedule == "gpu":
        out.fuse(y, n, task).gpu_tile(c, x, co, xo, ci, xi, 32, 4).gpu_blocks(task)

    p = pipeline(out, [CHANNELS, *LARGE])
    require_dense(p, image, [CHANNELS])
    return p


def case(size: Size) -> Case:
    w, h, batch = {"tiny": (7, 15, 1), "small": (28, 28, 1), "large": LARGE}[size]
    rng = np.random.default_rng(23)
    maps = [quantise(picture(w, h, CHANNELS, seed=23 + i)) for i in range(batch)]
    inputs = {
        "input": np.stack(maps).transpose(0, 2, 3, 1),
        "weights": rng.integers(-127, 128, (3, 3, CHANNELS), dtype=np.int8),
        "bias": rng.integers(-2000, 2000, CHANNELS, dtype=np.int32),
        "scale": rng.integers(2000, 6000, CHANNELS, dtype=np.int32),
    }
    return Case(inputs, [CHANNELS, w, h, batch], {"zero": ZERO})
