"""Lucas-Kanade optical flow between two grey frames, over a 5x5 window, in float32."""

import halide as hl
import numpy as np

from common import Case, FULL_HD, GUARD, Schedule, Size, x, xi, xo, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise

LARGE = FULL_HD
WINDOW = range(-2, 3)


def build(schedule: Schedule) -> hl.Pipeline:
    frames = [image_param(hl.UInt(8), name, LARGE) for name in ("before", "after")]
    before, after = (hl.BoundaryConditions.repeat_edge(frame) for frame in frames)
    products, columns, out = hl.funcs("products columns out")

    dx = (hl.f32(before[x + 1, y]) - hl.f32(before[x - 1, y])) / 2
    dy = (hl.f32(before[x, y + 1]) - hl.f32(before[x, y - 1])) / 2
    dt = hl.f32(after[x, y]) - hl.f32(before[x, y])
    products[x, y] = (dx * dx, dx * dy, dy * dy, dx * dt, dy * dt)
    columns[x, y] = tuple(sum(products[x, y + d][i] for d in WINDOW) for i in range(5))
    xx, xy, yy, xt, yt = (sum(columns[x + d, y][i] for d in WINDOW) for i in range(5))
    damped_xx, damped_yy = xx + 500, yy + 500
    inverse = 1 / (damped_xx * damped_yy - xy * xy)
    out[x, y] = ((xy * yt - damped_yy * xt) * inverse, (xy * xt - damped_xx * yt) * inverse)

    if schedule == "cpu":
        out.split(y, yo, yi, 32).parallel(yo).vectorize(x, 8)
        products.store_at(out, yo).compute_at(out, yi).vectorize(x, 8)
        columns.compute_at(out, yi).vectorize(x, 8)
    elif schedule == "gpu":
        for f in (columns.compute_root(), out):
            f.gpu_tile(x, y, xo, yo, xi, yi, 32, 8, GUARD)
    return pipeline(out, LARGE)


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    frame = quantise(picture(w, h, seed=41))
    return Case({"before": frame, "after": np.roll(frame, 1, axis=1)}, [w, h])
