"""One time step of the acoustic wave equation on a float32 volume, with a 25-point stencil of the eighth order."""

import halide as hl
import numpy as np

from common import Case, GUARD, Schedule, Size, x, xi, xo, y, yi, yo
from common import image_param, pipeline

LARGE = (240, 224, 96)
WEIGHTS = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)  # by distance from the centre
HALO = len(WEIGHTS) - 1


def build(schedule: Schedule) -> hl.Pipeline:
    now = image_param(hl.Float(32), "now", [n + 2 * HALO for n in LARGE], [-HALO] * 3)
    before, speed = (image_param(hl.Float(32), name, LARGE) for name in ("before", "speed"))
    z = hl.Var("z")
    laplacian, out = hl.funcs("laplacian out")

    def shell(d: int) -> hl.Expr:
        return sum(now[x + s, y, z] + now[x, y + s, z] + now[x, y, z + s] for s in (-d, d))

    laplacian[x, y, z] = 3 * WEIGHTS[0] * now[x, y, z] + sum(WEIGHTS[d] * shell(d) for d in range(1, HALO + 1))
    out[x, y, z] = 2 * now[x, y, z] - before[x, y, z] + speed[x, y, z] * speed[x, y, z] * laplacian[x, y, z]

    if schedule == "cpu":
        # Slabs of 16 rows march through z, so that their nine planes stay in the second-level cache.
        out.split(y, yo, yi, 16).reorder(x, yi, z, yo).vectorize(x, 8).parallel(yo)
    elif schedule == "gpu":
        out.gpu_tile(x, y, xo, yo, xi, yi, 32, 8, GUARD).gpu_blocks(z)
    return pipeline(out, LARGE)


def case(size: Size) -> Case:
    extent = {"tiny": (13, 17, 3), "small": (44, 36, 28), "large": LARGE}[size]
    rng = np.random.default_rng(26)
    now = rng.standard_normal([n + 2 * HALO for n in reversed(extent)], dtype=np.float32)
    before = 0.9 * now[HALO:-HALO, HALO:-HALO, HALO:-HALO]
    speed = 0.2 + 0.2 * rng.random(before.shape, dtype=np.float32)
    return Case({"now": now, "before": before, "speed": speed}, extent, input_min={"now": [-HALO] * 3})
