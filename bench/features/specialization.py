"""Sums runs of a length that is an argument, with versions for lengths of 2 and 4."""

import halide as hl

from common import Case, FULL_HD, GUARD, Schedule, Size, x, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise, scalar_param


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", FULL_HD)
    length = scalar_param(hl.Int(32), "length", 2)
    out = hl.Func("out")
    r = hl.RDom([(0, length)], "r")
    out[x, y] = hl.u16(0)
    out[x, y] += hl.u16(image[x * length + r, y])
    if schedule == "cpu":
        for stage in (out, out.update()):
            stage.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, 32, GUARD)
        for known in (2, 4):
            out.update().specialize(length == known).unroll(r)
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": quantise(picture(2 * w, h))}, [w, h], {"length": 2})
