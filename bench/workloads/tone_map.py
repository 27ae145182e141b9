"""Reinhard tone mapping of planar float32 RGB by its mean log luminance, to 8 bits with gamma."""

import halide as hl

from common import Case, FULL_HD, GUARD, Schedule, Size, c, x, xi, xo, y, yi, yo
from common import dimensions, image_param, picture, pipeline

LARGE = FULL_HD


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.Float(32), "input", [*LARGE, 3])
    luminance, row, total, exposure, out = hl.funcs("luminance row total exposure out")
    across, down = hl.RDom([(0, image.width())], "across"), hl.RDom([(0, image.height())], "down")

    luminance[x, y] = 0.2126 * image[x, y, 0] + 0.7152 * image[x, y, 1] + 0.0722 * image[x, y, 2]
    row[y] = 0.0
    row[y] += hl.log(luminance[across.x, y] + 1e-4)
    total[()] = 0.0
    total[()] += row[down.x]
    exposure[()] = 0.18 / hl.exp(total[()] / (image.width() * image.height()))
    gain = exposure[()] / (1 + exposure[()] * luminance[x, y])
    out[x, y, c] = hl.u8(hl.pow(hl.clamp(image[x, y, c] * gain, 1e-6, 1), 1 / 2.2) * 255 + 0.5)

    out.bound(c, 0, 3)
    if schedule == "cpu":
        out.reorder(c, x, y).unroll(c).vectorize(x, 16).parallel(y, 8)
        exposure.compute_root()
        row.in_().compute_root().parallel(y, 8)
        group, lane, v = hl.RVar("group"), hl.RVar("lane"), hl.Var("v")
        partial = row.update().split(across.x, group, lane, 8).rfactor(lane, v)
        partial.compute_at(row.in_(), y).vectorize(v).update().reorder(v, group).vectorize(v)
    elif schedule == "gpu":
        out.reorder(c, x, y).unroll(c).gpu_tile(x, y, xo, yo, xi, yi, 32, 8, GUARD)
        exposure.compute_root().gpu_single_thread()
        row.in_().compute_root().gpu_tile(y, yo, yi, 32, GUARD)
    return pipeline(out, [*LARGE, 3])


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    return Case({"input": 40 * picture(w, h, 3, seed=45) ** 4}, [w, h, 3], tolerance=1)
