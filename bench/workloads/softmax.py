"""Layer normalisation and then softmax of each row of a float32 matrix."""

import halide as hl
import numpy as np

from common import Case, GUARD, Schedule, Size, x, y, yi, yo
from common import image_param, pipeline

LARGE = (1000, 4096)


def build(schedule: Schedule) -> hl.Pipeline:
    rows = image_param(hl.Float(32), "input", LARGE)
    gain, bias = (image_param(hl.Float(32), name, LARGE[:1]) for name in ("gain", "bias"))
    total, squares, scale, logit, peak = hl.funcs("total squares scale logit peak")
    weight, mass, share, out = hl.funcs("weight mass share out")
    r = hl.RDom([(0, rows.width())], "r")

    total[y] = 0.0
    total[y] += rows[r.x, y]
    mean = total[y] * (1 / hl.f32(rows.width()))
    squares[y] = 0.0
    squares[y] += (rows[r.x, y] - mean) * (rows[r.x, y] - mean)
    scale[y] = 1 / hl.sqrt(squares[y] / rows.width() + 1e-5)
    logit[x, y] = (rows[x, y] - mean) * scale[y] * gain[x] + bias[x]

    peak[y] = hl.Float(32).min()
    peak[y] = hl.max(peak[y], logit[r.x, y])
    weight[x, y] = hl.exp(logit[x, y] - peak[y])
    mass[y] = 0.0
    mass[y] += weight[r.x, y]
    share[y] = 1 / mass[y]
    out[x, y] = weight[x, y] * share[y]

    reductions = (total, squares, peak, mass)
    if schedule == "cpu":
        out.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, 8)
        for f in (logit, weight):
            f.compute_at(out, yi).hoist_storage(out, yo).vectorize(x, 8)
        for f in (scale, share, *reductions):
            f.compute_at(out, yi)
        # Each reduction keeps four vectors of partial results.
        group, lane, v = hl.RVar("group"), hl.RVar("lane"), hl.Var("v")
        for f in reductions:
            partial = f.update().split(r.x, group, lane, 32).rfactor(lane, v)
            partial.compute_at(out, yi).vectorize(v, 8).unroll(v)
            partial.update().reorder(v, group).vectorize(v, 8).unroll(v)
            f.update().atomic().vectorize(lane)
    elif schedule == "gpu":
        for f in reductions:
            f.in_().compute_root().gpu_tile(y, yo, yi, 32, GUARD)
        out.gpu_tile(x, *hl.vars("block thread"), 128, GUARD).gpu_blocks(y)
    return pipeline(out, LARGE)


def case(size: Size) -> Case:
    w, h = {"tiny": (70, 9), "small": (250, 186), "large": LARGE}[size]
    rng = np.random.default_rng(32)
    inputs = {
        "input": 3 + 2 * rng.standard_normal((h, w), dtype=np.float32),
        "gain": 1 + rng.random(w, dtype=np.float32),
        "bias": rng.standard_normal(w, dtype=np.float32),
    }
    return Case(inputs, [w, h])
