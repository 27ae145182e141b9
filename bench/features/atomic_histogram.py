"""A histogram whose rows are counted in parallel, by atomic additions."""

import halide as hl
import numpy as np

from common import Case, FULL_HD, Schedule, Size, x
from common import dimensions, image_param, picture, pipeline, quantise


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(16), "input", FULL_HD)
    out = hl.Func("out")
    r = hl.RDom([(0, image.width()), (0, image.height())], "r")
    out[x] = 0
    out[hl.i32(image[r.x, r.y] >> 4)] += 1
    if schedule == "cpu":
        out.vectorize(x, 16).update().atomic().parallel(r.y, 8)
    return pipeline(out, [4096])


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": quantise(picture(w, h), np.uint16)}, [4096])
