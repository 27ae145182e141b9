"""One step of gravity among float32 bodies, every pair computed: their new positions and velocities."""

import halide as hl
import numpy as np

from common import Case, GUARD, Schedule, Size, c, x, xi, xo
from common import image_param, pipeline, scalar_param

LARGE = 4096
STEP, SOFTENING = 0.05, 0.01


def build(schedule: Schedule) -> hl.Pipeline:
    position, velocity = (image_param(hl.Float(32), name, [LARGE, 3]) for name in ("position", "velocity"))
    mass = image_param(hl.Float(32), "mass", [LARGE])
    step = scalar_param(hl.Float(32), "step", STEP)
    pull, out = hl.funcs("pull out")

    other = hl.RDom([(0, mass.width())], "other")
    apart = [position[other.x, d] - position[x, d] for d in range(3)]
    squared = sum(d * d for d in apart) + SOFTENING
    strength = mass[other.x] / (squared * hl.sqrt(squared))
    pull[x] = (0.0, 0.0, 0.0)
    pull[x] = tuple(pull[x][d] + apart[d] * strength for d in range(3))
    moving = velocity[x, c] + step * hl.mux(c, [pull[x][d] for d in range(3)])
    out[x, c] = (position[x, c] + step * moving, moving)

    out.bound(c, 0, 3)
    if schedule == "cpu":
        out.split(x, xo, xi, 16).reorder(xi, c, xo).vectorize(xi, 8).unroll(xi).unroll(c).parallel(xo)
        pull.compute_at(out, xo).vectorize(x, 8).unroll(x)
        pull.update().reorder(x, other.x).vectorize(x, 8).unroll(x)
    elif schedule == "gpu":
        out.reorder(c, x).unroll(c).gpu_tile(x, xo, xi, 64, GUARD)
        pull.compute_at(out, xi)
    return pipeline(out, [LARGE, 3])


def case(size: Size) -> Case:
    bodies = {"tiny": 70, "small": 250, "large": LARGE}[size]
    rng = np.random.default_rng(33)
    inputs: dict[str, np.ndarray] = {
        "position": rng.standard_normal((3, bodies), dtype=np.float32),
        "velocity": rng.standard_normal((3, bodies), dtype=np.float32) / 10,
        "mass": rng.random(bodies, dtype=np.float32) * (10 / bodies),
    }
    return Case(inputs, [bodies, 3], {"step": STEP})
