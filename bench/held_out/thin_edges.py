"""Canny's first steps on 8-bit grey: Sobel gradients, and only the crest of each edge is kept."""

import halide as hl

from common import Case, FULL_HD, GUARD, Schedule, Size, x, xi, xo, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise

LARGE = FULL_HD


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", LARGE)
    wide, across, down, strength, out = hl.funcs("wide across down strength out")

    wide[x, y] = hl.i16(hl.BoundaryConditions.repeat_edge(image)[x, y])
    taps = [(-1, 1), (0, 2), (1, 1)]
    across[x, y] = sum(w * (wide[x + 1, y + d] - wide[x - 1, y + d]) for d, w in taps)
    down[x, y] = sum(w * (wide[x + d, y + 1] - wide[x + d, y - 1]) for d, w in taps)
    gx, gy = hl.abs(across[x, y]), hl.abs(down[x, y])
    strength[x, y] = gx + gy

    def beside(dx: int, dy: int) -> hl.Expr:
        return hl.max(strength[x + dx, y + dy], strength[x - dx, y - dy])

    diagonal = hl.select((across[x, y] < 0) == (down[x, y] < 0), beside(1, 1), beside(1, -1))
    rival = hl.select(5 * gy < 2 * gx, beside(1, 0), 5 * gx < 2 * gy, beside(0, 1), diagonal)
    out[x, y] = hl.u8(hl.select(strength[x, y] >= rival, hl.min(strength[x, y] / 4, 255), 0))

    if schedule == "cpu":
        out.split(y, yo, yi, 32).parallel(yo).vectorize(x, 32)
        for func in (wide, across, down, strength):
            func.store_at(out, yo).compute_at(out, yi).vectorize(x, 32)
    elif schedule == "gpu":
        out.gpu_tile(x, y, xo, yo, xi, yi, 32, 8, GUARD)
        strength.compute_at(out, xo).gpu_threads(x, y)
    return pipeline(out, LARGE)


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    return Case({"input": quantise(picture(w, h, seed=46))}, [w, h])
