"""What the workloads share: case descriptions, Vars, small utilities and test pictures.

A workload is a module whose docstring opens with one sentence saying what it is, and
which defines `build(schedule) -> hl.Pipeline` and `case(size) -> Case`. One pipeline
serves every size. Estimates describe the large size. The "cpu" schedules are tuned
for 512-bit vectors.

Halide 21 serializes only the name, type and rank of an input. Its estimates, range and
stride constraints are lost (those of an output are kept). Hence:
  * to autoschedule a file, first set the inputs' estimates again, from the large case
    (hl.deserialize_parameters, then hl.deserialize_pipeline with those parameters);
  * a layout that a schedule relies on is stated with `require_dense`, which is kept.
A schedule that Halide's autoschedulers make for the large size may refuse the small one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import halide as hl
import numpy as np
from numpy.typing import DTypeLike, NDArray

Schedule = Literal["cpu", "gpu", "none"]
Size = Literal["tiny", "small", "large"]  # tiny cases are kept in tests/data

TINY = (70, 66)
SMALL = (250, 186)
FULL_HD = (1920, 1080)
ULTRA_HD = (3840, 2160)

x, y, c, xo, yo, xi, yi = hl.vars("x y c xo yo xi yi")

GUARD = hl.TailStrategy.GuardWithIf
ROUND_UP = hl.TailStrategy.RoundUp


@dataclass(frozen=True)
class Case:
    """The arguments of one run. Arrays are in numpy order, all else in Halide order."""

    inputs: dict[str, NDArray]
    extent: Sequence[int]  # of the output, whose min is zero
    scalars: Mapping[str, int | float] = field(default_factory=dict)
    input_min: dict[str, Sequence[int]] = field(default_factory=dict)  # zero if absent
    stride: Sequence[int] | None = None  # of the output, unless it is dense planar
    tolerance: int = 0  # 1 if an integer output derives from float arithmetic


def dimensions(size: Size, large: tuple[int, int]) -> tuple[int, int]:
    """Width and height at the given size."""
    return {"tiny": TINY, "small": SMALL, "large": large}[size]


def image_param(
    type_: hl.Type, name: str, extent: Sequence[int], min_: Sequence[int] | None = None
) -> hl.ImageParam:
    """An input buffer with estimates."""
    param = hl.ImageParam(type_, len(extent), name)
    param.set_estimates(list(zip(min_ or [0] * len(extent), extent, strict=True)))
    return param


def scalar_param(type_: hl.Type, name: str, estimate: int | float) -> hl.Param:
    """An input scalar with an estimate."""
    param = hl.Param(type_, name)
    param.set_estimate(estimate)
    return param


def pipeline(out: hl.Func, extent: Sequence[int]) -> hl.Pipeline:
    """The pipeline that computes `out`, with estimates on it."""
    out.set_estimates([(0, n) for n in extent])
    return hl.Pipeline(out)


def require_dense(p: hl.Pipeline, buffer: hl.ImageParam, extent: Sequence[int]) -> None:
    """Require that the innermost dimensions of `buffer` have these extents and no padding."""
    stride = 1
    for d, n in enumerate(extent):
        stride *= n
        p.add_requirement(buffer.dim(d).min() == 0)
        p.add_requirement(buffer.dim(d).extent() == n)
        p.add_requirement(buffer.dim(d + 1).stride() == stride)


def gpu_shared(f: hl.Func, block: hl.LoopLevel, width: int = 32, height: int = 8) -> None:
    """Compute `f` per GPU block in shared memory, by width x height threads striding over it."""
    rest = [v for v in f.args() if v.name() not in (x.name(), y.name())]
    f.compute_at(block).store_in(hl.MemoryType.GPUShared)
    f.tile(x, y, xo, yo, xi, yi, width, height, GUARD)
    f.reorder(xo, yo, *rest, xi, yi).gpu_threads(xi, yi).never_partition_all()


def picture(width: int, height: int, channels: int = 0, seed: int = 0) -> NDArray[np.float32]:
    """A synthetic photograph in [0, 1]: shading, hard-edged shapes, texture and noise.

    The shape is (channels, height, width), or (height, width) if `channels` is 0.
    """
    rng = np.random.default_rng(seed)
    planes = max(channels, 1)
    u = np.arange(width, dtype=np.float32)[None, :]
    v = np.arange(height, dtype=np.float32)[:, None]

    image = np.empty((planes, height, width), np.float32)
    for plane in image:
        fu, fv, pu, pv = rng.uniform(2, 8, 4).tolist()
        plane[:] = 0.45 + 0.25 * np.sin(fu * u / width + pu) * np.cos(fv * v / height + pv)

    for shape in range(60):
        cu, cv = int(rng.integers(width)), int(rng.integers(height))
        ru, rv = (rng.uniform(0.02, 0.14, 2) * min(width, height) + 1).astype(int).tolist()
        cols, rows = slice(max(cu - ru, 0), cu + ru), slice(max(cv - rv, 0), cv + rv)
        du, dv = (u[:, cols] - cu) / ru, (v[rows] - cv) / rv
        inside = du**2 + dv**2 < 1 if shape % 2 else np.maximum(abs(du), abs(dv)) < 1
        colour = rng.uniform(0.2, 0.8) + rng.uniform(-0.15, 0.15, (planes, 1, 1))
        fu, fv = rng.uniform(-0.8, 0.8, 2).tolist()
        texture = 0.05 * np.sin(fu * u[:, cols] + fv * v[rows]) if shape % 3 else 0.05 * du
        image[:, rows, cols] = np.where(inside, colour + texture, image[:, rows, cols])

    image += 0.015 * rng.standard_normal(image.shape, dtype=np.float32)
    return np.clip(image if channels else image[0], 0, 1)


def quantise(image: NDArray, dtype: DTypeLike = np.uint8, bits: int | None = None) -> NDArray:
    """Scale [0, 1] to an unsigned type, using all its bits unless told how many."""
    top = np.iinfo(dtype).max if bits is None else 2**bits - 1
    return np.rint(image * top).astype(dtype)
