"""The 5x5 census transform of two 8-bit pictures, and how many of its bits differ, summed over 3x3."""

import halide as hl

from common import Case, FULL_HD, GUARD, Schedule, Size, x, xi, xo, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise

LARGE = FULL_HD
NEIGHBOURS = [(dx, dy) for dy in range(-2, 3) for dx in range(-2, 3) if dx or dy]


def build(schedule: Schedule) -> hl.Pipeline:
    distance, rows, out = hl.funcs("distance rows out")

    def census(name: str) -> hl.Expr:
        image = hl.BoundaryConditions.repeat_edge(image_param(hl.UInt(8), name, LARGE))
        bits = hl.u32(0)
        for dx, dy in NEIGHBOURS:
            bits = (bits << 1) | hl.u32(image[x + dx, y + dy] < image[x, y])
        return bits

    distance[x, y] = hl.u8(hl.popcount(census("left") ^ census("right")))
    rows[x, y] = distance[x, y - 1] + distance[x, y] + distance[x, y + 1]
    out[x, y] = rows[x - 1, y] + rows[x, y] + rows[x + 1, y]

    if schedule == "cpu":
        out.split(y, yo, yi, 32).parallel(yo).vectorize(x, 32)
        distance.store_at(out, yo).compute_at(out, yi).vectorize(x, 32)
        rows.compute_at(out, yi).vectorize(x, 32)
    elif schedule == "gpu":
        for f in (distance.compute_root(), out):
            f.gpu_tile(x, y, xo, yo, xi, yi, 32, 8, GUARD)
    return pipeline(out, LARGE)


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    left, right = (quantise(picture(w, h, seed=seed)) for seed in (43, 44))
    return Case({"left": left, "right": right}, [w, h])
