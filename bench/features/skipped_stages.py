"""Chooses between a wide blur and a sharpening, of which only one is computed."""

import halide as hl

from common import Case, FULL_HD, GUARD, Schedule, Size, x, y, yi, yo
from common import dimensions, image_param, picture, pipeline, scalar_param


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.Float(32), "input", FULL_HD)
    mode = scalar_param(hl.Int(32), "mode", 1)
    blurred, sharpened, out = hl.funcs("blurred sharpened out")
    blurred[x, y] = sum(image[x + i, y + j] for i in range(5) for j in range(5)) / 25
    sharpened[x, y] = 3 * image[x + 1, y] - image[x, y] - image[x + 2, y]
    out[x, y] = hl.select(mode == 0, blurred[x, y], sharpened[x, y])
    if schedule == "cpu":
        out.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, 16)
        for f in (blurred, sharpened):
            f.compute_at(out, yi).vectorize(x, 16)
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": picture(w + 4, h + 4)}, [w, h], {"mode": 1})
