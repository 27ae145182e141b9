"""3x3 median of planar 16-bit RGB, from sorted columns, edges mirrored."""

import halide as hl
import numpy as np

from common import Case, FULL_HD, Schedule, Size, c, x, xi, xo, y, yi, yo
from common import dimensions, gpu_shared, image_param, picture, pipeline, quantise

LARGE = FULL_HD


def middle(a: hl.Expr, b: hl.Expr, d: hl.Expr) -> hl.Expr:
    return hl.max(hl.min(a, b), hl.min(hl.max(a, b), d))


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(16), "input", [*LARGE, 3])
    edge = hl.BoundaryConditions.mirror_interior(image, [(image.dim(d).min(), image.dim(d).extent()) for d in (0, 1)])
    ranked, out = hl.funcs("ranked out")

    column = [edge[x, y + d, c] for d in (-1, 0, 1)]
    ranked[x, y, c] = (hl.min(*column), middle(*column), hl.max(*column))
    lows, middles, highs = ([ranked[x + d, y, c][rank] for d in (-1, 0, 1)] for rank in range(3))
    out[x, y, c] = middle(hl.max(*lows), middle(*middles), hl.min(*highs))

    if schedule == "cpu":
        task = hl.Var("task")
        out.split(y, yo, yi, 32).fuse(yo, c, task).parallel(task).vectorize(x, 16)
        ranked.compute_at(out, yi).hoist_storage(out, task).vectorize(x, 16)
    elif schedule == "gpu":
        out.gpu_tile(x, y, xo, yo, xi, yi, 32, 8).gpu_blocks(c)
        gpu_shared(ranked, hl.LoopLevel(out, xo))
    return pipeline(out, [*LARGE, 3])


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    image = picture(w, h, 3, seed=28)
    image[np.random.default_rng(28).random(image.shape) < 0.02] = 1  # hot pixels
    return Case({"input": quantise(image, np.uint16)}, [w, h, 3])
