"""Write benchmark cases: a serialized Halide pipeline, its inputs and a description.

Each goes to OUT_DIR/<name>.<schedule>.<size>/ as pipeline.hlpipe, one .npy file per input
(shape: the Halide extents reversed) and case.json. Nothing is compiled or run.
Needs Python 3.10 or later, halide 21 and numpy.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import shutil
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

sys.dont_write_bytecode = True  # leave nothing in the source folders

import halide as hl  # noqa: E402
import numpy as np  # noqa: E402

from common import Case, Schedule, Size  # noqa: E402

HERE = Path(__file__).resolve().parent
NOT_WORKLOADS = {"common", "make"}


@dataclass(frozen=True)
class Built:
    """A serialized pipeline and the names of its arguments."""

    data: bytes
    arguments: set[str]
    outputs: list[str]


def workloads(folder: Path) -> dict[str, Path]:
    """The source of each workload, by name."""
    return {p.stem: p for p in sorted(folder.glob("*.py")) if p.stem not in NOT_WORKLOADS}


def load(source: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(source.stem, source)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build(source: Path, schedule: Schedule) -> Built:
    # Python float literals are meant as float32 throughout.
    warnings.filterwarnings("ignore", message=".*will be interpreted as a float32")
    pipeline = load(source).build(schedule)
    return Built(
        data=hl.serialize_pipeline(pipeline),
        arguments={argument.name for argument in pipeline.infer_arguments()},
        outputs=[buffer.name() for f in pipeline.outputs() for buffer in f.output_buffers()],
    )


def build_in_fresh_process(source: Path, schedule: Schedule) -> Built:
    """Halide appends $N to a name that the process has used before."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(build, source, schedule).result()


def describe(about: str, case: Case, built: Built) -> dict[str, Any]:
    """The contents of case.json."""
    given = {*case.inputs, *case.scalars}
    if given != built.arguments:
        raise ValueError(f"the case gives {given}, the pipeline takes {built.arguments}")
    shape = {"min": [0] * len(case.extent), "extent": case.extent}
    if case.stride:
        shape["stride"] = case.stride
    description: dict[str, Any] = {
        "about": about,
        "inputs": [
            {"name": name, "file": f"{name}.npy", "min": case.input_min.get(name, [0] * a.ndim)}
            for name, a in case.inputs.items()
        ],
        "scalars": [{"name": name, "value": str(value)} for name, value in case.scalars.items()],
        "outputs": [{"name": name, **shape} for name in built.outputs],
    }
    if case.tolerance:
        description["tolerance"] = case.tolerance
    return description


def write_input(array: np.ndarray, folders: list[Path], file: str) -> None:
    """Save one copy and hard-link the others to it, where the file system allows."""
    first, *others = paths = [folder / file for folder in folders]
    for path in paths:
        path.unlink(missing_ok=True)
    np.save(first, np.ascontiguousarray(array))
    for path in others:
        try:
            os.link(first, path)
        except OSError:
            shutil.copyfile(first, path)


def make(source: Path, out_dir: Path, schedules: list[Schedule], sizes: list[Size]) -> None:
    module = load(source)
    about = " ".join((module.__doc__ or "").split("\n\n")[0].split())
    builds = {schedule: build_in_fresh_process(source, schedule) for schedule in schedules}
    for size in sizes:
        case = module.case(size)
        folders = [out_dir / f"{source.stem}.{schedule}.{size}" for schedule in builds]
        for folder, built in zip(folders, builds.values(), strict=True):
            folder.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(folder / "expected", ignore_errors=True)  # an earlier version's answer
            (folder / "pipeline.hlpipe").write_bytes(built.data)
            text = json.dumps(describe(about, case, built), indent=2)
            (folder / "case.json").write_text(text + "\n")
        for name, array in case.inputs.items():
            write_input(array, folders, f"{name}.npy")
        print(*folders, sep="\n", flush=True)


def main() -> None:
    schedules, sizes = list(get_args(Schedule)), list(get_args(Size))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", metavar="OUT_DIR", type=Path)
    parser.add_argument("names", metavar="NAME", nargs="*", default=[], help="default: all")
    parser.add_argument(
        "--from", dest="folder", metavar="DIR", type=Path, default=HERE, help="workload folder"
    )
    parser.add_argument("--schedule", action="append", choices=schedules, help="default: all")
    parser.add_argument("--size", action="append", choices=sizes, help="default: small and large")
    args = parser.parse_intermixed_args()

    sources = workloads(args.folder)
    if not sources:
        parser.error(f"no workloads in {args.folder}")
    if unknown := [name for name in args.names if name not in sources]:
        parser.error(f"no such workload: {', '.join(unknown)} (choose from {', '.join(sources)})")
    for name in args.names or sources:
        make(sources[name], args.out_dir, args.schedule or schedules, args.size or ["small", "large"])


if __name__ == "__main__":
    main()
