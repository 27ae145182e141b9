"""Rewrites the files that only Halide can make: the examples, and what tests/cli.rs reads.

Run it as `make data`.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path

import halide as hl
import numpy as np
from PIL import ExifTags, Image

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests/data"
sys.path += [str(ROOT / "bench/peer"), str(ROOT / "bench/workloads")]

from case import Case  # noqa: E402
from commands import answer  # noqa: E402
from common import c, picture, quantise, x, y  # noqa: E402
from make import make, workloads  # noqa: E402

TYPES = {
    "bool": hl.Bool(),
    "f16": hl.Float(16),
    "bf16": hl.BFloat(16),
    **{f"f{bits}": hl.Float(bits) for bits in (32, 64)},
    **{f"i{bits}": hl.Int(bits) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": hl.UInt(bits) for bits in (8, 16, 32, 64)},
}


def main() -> None:
    write_examples()
    write_workloads(DATA / "workloads")
    write_odd_pictures(DATA / "cli")
    pipelines = [copy, copy_grey, copy_floats, every_type, every_scalar]
    pipelines += [total, rounded_up, valid_sum, debugged, calls_twice]
    # A process for each, since Halide appends $N to a name that the process has used before.
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.map(write_pipeline, pipelines, chunksize=1)


def write_examples() -> None:
    subprocess.run([sys.executable, "blur.py"], cwd=ROOT / "examples", check=True)
    pixels = quantise(picture(480, 320, 3, seed=5)).transpose(1, 2, 0)
    Image.fromarray(pixels).save(ROOT / "examples/picture.jpg", quality=80)


def write_workloads(folder: Path) -> None:
    """Each workload under its CPU schedule, at the tiny size, with Halide's answer."""
    shutil.rmtree(folder, ignore_errors=True)
    for source in workloads(ROOT / "bench/workloads").values():
        make(source, folder, ["cpu"], ["tiny"])
    for case in Case.find([folder]):
        for file in case.dir.glob("*.npy"):
            array = np.load(file)
            if array.dtype == np.float32:  # few digits, so that git compresses it
                np.save(file, np.rint(array * 128) / 128)
        if why := answer(case, 120):
            sys.exit(f"{case.name}: {why}")


def write_odd_pictures(folder: Path) -> None:
    """Files of kinds that the tests cannot write."""
    indexed = Image.frombytes("P", (2, 1), bytes([1, 0]))
    indexed.putpalette([10, 20, 30, 40, 50, 60])
    indexed.save(folder / "palette.png")

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # shown a quarter turn clockwise
    black_then_white = Image.frombytes("L", (16, 8), bytes([0] * 8 + [255] * 8) * 8)
    black_then_white.save(folder / "on_its_side.jpg", exif=exif)


def write_pipeline(build: Callable[[], list[hl.Func]]) -> None:
    hl.serialize_pipeline(hl.Pipeline(build()), str(DATA / f"cli/{build.__name__}.hlpipe"))


def copied(type_: hl.Type, dims: list[hl.Var], suffix: str = "") -> hl.Func:
    out = hl.Func(f"out{suffix}")
    out[dims] = hl.ImageParam(type_, len(dims), f"input{suffix}")[dims]
    return out


def copy() -> list[hl.Func]:
    return [copied(hl.UInt(8), [x, y, c])]


def copy_grey() -> list[hl.Func]:
    return [copied(hl.UInt(16), [x, y])]


def copy_floats() -> list[hl.Func]:
    return [copied(hl.Float(32), [x, y, c])]


def every_type() -> list[hl.Func]:
    return [copied(type_, [x], f"_{name}") for name, type_ in TYPES.items()]


def every_scalar() -> list[hl.Func]:
    """0-dimensional outputs, each holding a scalar input."""
    outputs = [hl.Func(f"out_{name}") for name in TYPES]
    for out, (name, type_) in zip(outputs, TYPES.items(), strict=True):
        out[()] = hl.Param(type_, f"input_{name}")
    return outputs


def total() -> list[hl.Func]:
    """The sum of a vector, plus a 0-dimensional input."""
    values, start, out = hl.ImageParam(hl.Int(32), 1, "input"), hl.ImageParam(hl.Int(32), 0, "start"), hl.Func("out")
    out[()] = start[()]
    out[()] += values[hl.RDom([(0, values.width())]).x]
    return [out]


def rounded_up() -> list[hl.Func]:
    """Needs an output whose rows are a multiple of 8 long."""
    out = hl.Func("out")
    out[x, y] = x + 100 * y
    return [out.vectorize(x, 8, hl.TailStrategy.RoundUp)]


def valid_sum() -> list[hl.Func]:
    """A stencil with no boundary condition, whose output is smaller than its input."""
    image, rows, out = hl.ImageParam(hl.UInt(16), 2, "input"), hl.Func("rows"), hl.Func("out")
    rows[x, y] = hl.u32(image[x - 1, y]) + image[x + 1, y]
    out[x, y] = hl.u16(rows[x, y] + rows[x, y + 1])
    rows.compute_root().store_in(hl.MemoryType.Heap)
    return [out]


def debugged() -> list[hl.Func]:
    """Traces its stores, and writes a stage with debug_to_file."""
    squares, out = hl.funcs("squares out")
    squares[x] = x * x
    out[x] = squares[x] + 1
    squares.compute_root().debug_to_file("squares.npy")
    return [out.trace_stores()]


def calls_twice() -> list[hl.Func]:
    """Needs tests/data/cli/twice.c."""
    doubled, out = hl.funcs("doubled out")
    doubled.define_extern("twice", [], hl.Int(32), 1)
    out[x] = doubled[x]
    return [out]


if __name__ == "__main__":
    main()
