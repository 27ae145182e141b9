"""A hash of each element, with 64-bit products, shifts and a remainder."""

import halide as hl
import numpy as np

from common import Case, FULL_HD, GUARD, Schedule, Size, x, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(32), "input", FULL_HD)
    mixed = hl.u64(image[x, y]) * hl.u64(image[x + 1, y] | 1) + 12345
    out = hl.Func("out")
    out[x, y] = (mixed ^ (mixed >> 29)) % 1000003
    if schedule == "cpu":
        out.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, 8)
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": quantise(picture(w + 1, h), np.uint32, 31)}, [w, h])
