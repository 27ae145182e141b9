"""Both parts of a gradient, computed in one loop nest."""

import halide as hl

from common import Case, FULL_HD, GUARD, Schedule, Size, x, xi, xo, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", FULL_HD)
    across, down, out = hl.funcs("across down out")
    across[x, y] = hl.i16(image[x + 1, y]) - image[x, y]
    down[x, y] = hl.i16(image[x, y + 1]) - image[x, y]
    out[x, y] = hl.abs(across[x, y] + across[x, y + 1]) + hl.abs(down[x, y] + down[x + 1, y])
    if schedule == "cpu":
        out.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, 32)
        for f in (across, down):
            f.compute_at(out, yo).split(x, xo, xi, 32).vectorize(xi)
        down.compute_with(across, y)
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": quantise(picture(w + 2, h + 2))}, [w, h])
