"""Rewrites the pipelines that tests/library reads. Run it as `make data`."""

from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path

import halide as hl

FOLDER = Path(__file__).resolve().parent.parent / "tests/data/library"
x, y = hl.vars("x y")


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    # A process for each, since Halide appends $N to a name that the process has used before.
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.map(write, [checked_rows, extern_stage, memoized, traced], chunksize=1)


def write(build: Callable[[], hl.Func]) -> None:
    hl.serialize_pipeline(hl.Pipeline(build()), str(FOLDER / f"{build.__name__}.hlpipe"))


def checked_rows() -> hl.Func:
    """Doubles and adds neighbours in parallel rows, with scratch memory. A negative input fails, naming its row."""
    image = hl.ImageParam(hl.Int(32), 2, "input")
    doubled, out = hl.funcs("doubled out")
    doubled[x, y] = hl.require(image[x, y] >= 0, 2 * image[x, y], y)
    out[x, y] = doubled[x, y] + doubled[x + 1, y]
    doubled.compute_at(out, y).store_in(hl.MemoryType.Heap)
    return out.parallel(y)


def extern_stage() -> hl.Func:
    """Has the host take differences of squares, a strip at a time."""
    squares, differences, out = hl.funcs("squares differences out")
    squares[x] = x * x
    arguments = [hl.ExternFuncArgument(squares), hl.ExternFuncArgument(hl.Expr(hl.Param(hl.Int(32), "step")))]
    differences.define_extern("differences", arguments, hl.Int(32), 1)
    out[x] = differences[x] + 1000
    out.split(x, y, x, 4, hl.TailStrategy.GuardWithIf)
    squares.compute_at(out, y)
    differences.compute_at(out, y)
    return out


def memoized() -> hl.Func:
    """Prints `k` whenever it computes the memoized stage."""
    costly, out = hl.funcs("costly out")
    k = hl.Param(hl.Int(32), "k")
    costly[()] = hl.print(k) * 10
    out[x] = costly[()] + x
    costly.compute_root().memoize()
    return out


def traced() -> hl.Func:
    f, out = hl.funcs("f out")
    f[x] = 3 * x
    out[x] = f[x] + 1
    f.compute_root().trace_stores().trace_realizations()
    return out


if __name__ == "__main__":
    main()
