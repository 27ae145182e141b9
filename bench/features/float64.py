"""The length of the gradient, in f64."""

import halide as hl
import numpy as np

from common import Case, FULL_HD, GUARD, Schedule, Size, x, y, yi, yo
from common import dimensions, image_param, picture, pipeline


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.Float(64), "input", FULL_HD)
    across, down = image[x + 1, y] - image[x, y], image[x, y + 1] - image[x, y]
    out = hl.Func("out")
    out[x, y] = hl.sqrt(across * across + down * down)
    if schedule == "cpu":
        out.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, 8)
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": picture(w + 1, h + 1).astype(np.float64)}, [w, h])
