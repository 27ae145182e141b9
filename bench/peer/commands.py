"""The subcommands of `peer`."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from case import Case, execute

HERE = Path(__file__).resolve().parent
HOME = Path(os.environ["PEER_HOME"])
HALIDE = distribution("halide").locate_file("halide")
COMPILE_FLAGS = ["-std=c++17", f"-I{HALIDE}/include", f"-I{HALIDE}/share/tools"]
LINK_FLAGS = [f"-L{HALIDE}/lib64", "-lHalide", f"-Wl,--disable-new-dtags,-rpath,{HALIDE}/lib64", "-ldl", "-lpthread"]
AUTOSCHEDULERS = ["adams2019", "mullapudi2016"]
NOT_IMPLEMENTED = 70
TIMES = ("compile_s", "first_run_s", "run_s")
GPU_APIS = ("cuda", "opencl", "vulkan")
NO_CACHES = {
    "HLPIPE_CACHE": "off",
    "CUDA_CACHE_DISABLE": "1",
    "POCL_KERNEL_CACHE": "0",
    "MESA_SHADER_CACHE_DISABLE": "true",
}


def halide_cli() -> str:
    """The program that runs Halide behind hlpipe's command line, rebuilt if its sources changed."""
    path, source = HOME / "halide-cli", HERE / "halide_cli.cpp"
    newest = max(f.stat().st_mtime for f in (source, HERE / "case.h"))
    if not path.exists() or path.stat().st_mtime < newest:
        subprocess.run(["g++", "-O1", *COMPILE_FLAGS, str(source), *LINK_FLAGS, "-o", str(path)], check=True)
    return str(path)


def product(args: argparse.Namespace) -> str:
    path = shutil.which(args.hlpipe)
    if not path:
        sys.exit(f"{args.hlpipe} not found: run `cargo build --release`, or pass --hlpipe")
    return os.path.abspath(path)


def halide_flags(case: Case, target: str | None, autoscheduler: str = "mullapudi2016") -> list[str]:
    if case.spec.get("gpu") or ".gpu." in case.name:
        target = target or "host-opencl"
    if target and "vulkan" in target:
        target += "-vk_int8-vk_int16-vk_int64-vk_v13"
    # Left unscheduled, a deep pipeline is inlined whole and never finishes compiling.
    schedule = ["--autoschedule", autoscheduler] if ".none." in case.name else []
    return schedule + (["--target", target] if target else [])


def answer(case: Case, seconds: float) -> str | None:
    """Store Halide's result for the case, or say why the case has none."""
    if case.has_answer:
        return None
    expected = case.dir / "expected"
    if (expert := case.expert()) is not case:
        if not (why := answer(expert, seconds)):
            shutil.copytree(expert.dir / "expected", expected)
            case.spec["floats"] = expert.spec["floats"]
            case.save()
        return why
    with tempfile.TemporaryDirectory() as tmp:
        first, second = Path(tmp, "first"), Path(tmp, "second")
        first.mkdir()
        second.mkdir()
        command = [halide_cli(), "run"]
        flags = halide_flags(case, None)
        done = execute([*command, *case.arguments(first), *flags], seconds, Path(tmp))
        if done.code != 0:
            return f"Halide gives no answer: {done.message}"
        case.spec |= done.report
        if execute([*command, *case.arguments(second), *flags, "--fill", "90"], seconds, Path(tmp)).code != 0:
            return "Halide's answer does not repeat"
        for name in case.outputs:
            undefined = case.mismatches(np.load(second / f"{name}.npy"), np.load(first / f"{name}.npy"))
            if undefined.size and undefined.all():
                return "its result is undefined"
            if undefined.any():
                np.save(first / f"{name}.undefined.npy", undefined)
        shutil.move(first, expected)
    case.save()
    return None


def judge(case: Case, command: list[str], flags: list[str], seconds: float) -> tuple[str, str]:
    if not case.has_answer:
        return "skipped", "Halide gives no answer"
    with tempfile.TemporaryDirectory() as tmp:
        done = execute([*command, *case.arguments(Path(tmp)), *flags], seconds, Path(tmp))
        if done.code is None:
            return "timeout", done.message
        if done.code == NOT_IMPLEMENTED:
            return "missing", done.message
        if done.code not in (0, 1) or "LLVM ERROR" in done.stderr:
            return "crashed", f"exit {done.code}: {done.message}"
        if case.spec.get("refuses"):
            return ("passed", "") if done.code else ("accepted", "it should be refused")
        if done.code:
            return "refused", done.message
        fault = case.fault(Path(tmp))
        return ("wrong", fault) if fault else ("passed", "")


def answered(roots: list[Path]) -> list[Case]:
    if empty := [str(root) for root in roots if not Case.find([root])]:
        sys.exit(f"no cases in {', '.join(empty)}")
    for case in Case.find(roots):
        if why := answer(Case.load(case.dir), 120):  # reloaded: an earlier case may have answered it
            print(f"{case.name}: {why}", file=sys.stderr)
    return Case.find(roots)


def check(args: argparse.Namespace) -> int:
    cases = answered(args.cases)
    flags = (["--target", args.target] if args.target else []) + args.flags.split()
    task = partial(judge, command=[product(args), "run"], flags=flags, seconds=args.timeout)
    counts: Counter[str] = Counter()
    with ProcessPoolExecutor(args.jobs) as pool:
        for case, (verdict, detail) in zip(cases, pool.map(task, cases), strict=True):
            counts[verdict] += 1
            if verdict != "passed":
                print(f"{verdict:8} {case.name}: {detail}", flush=True)
    rest = "".join(f", {n} {verdict}" for verdict, n in counts.items() if verdict != "passed")
    print(f"{counts['passed']} of {len(cases)} cases match{rest}")
    return int(counts["passed"] < len(cases))


def timed(command: list[str], case: Case, flags: list[str], seconds: float) -> dict[str, float] | None:
    """The times that `bench` reports, provided that the calls it timed gave the right result."""
    with tempfile.TemporaryDirectory() as tmp:
        done = execute([*command, "bench", *case.arguments(Path(tmp)), *flags, "--json"], seconds, Path(tmp))
        if done.code != 0 or case.fault(Path(tmp)):
            return None
    times = done.report
    if any(api in flag for flag in flags for api in GPU_APIS):  # drivers compile at the first launch
        times["compile_s"] += times["first_run_s"]
    return times


def bench(args: argparse.Namespace) -> int:
    ours = [product(args)]
    flags = (["--target", args.target] if args.target else []) + args.flags.split()
    rows, failures = {}, 0
    cases = answered(args.cases)
    print(f"{'':34}{'compile ms':^28}{'run ms':^28}{'process ms':>10}")
    print(f"{'case':34}" + f"{'Halide':>10}{'hlpipe':>10}{'ratio':>7} " * 2 + f"{'hlpipe':>10}")
    for case in cases:
        started = time.perf_counter()
        verdict, detail = judge(case, [*ours, "run"], flags, args.timeout)
        process_s = time.perf_counter() - started
        rival = case.expert() if args.against_expert else case
        variants = {(*halide_flags(rival, args.target, a), *["--pin"] * args.pin) for a in AUTOSCHEDULERS}
        theirs: list[dict[str, float]] = []
        mine: list[dict[str, float]] = []
        for _ in range(args.rounds if verdict == "passed" else 0):  # in turn, so that drift hits both
            times = {v: timed([halide_cli()], rival, list(v), args.timeout) for v in variants}
            variants = {v for v in variants if times[v]}
            theirs += filter(None, times.values())
            mine += filter(None, [timed(ours, case, flags, args.timeout)])
        if not theirs or len(mine) < args.rounds:
            failures += 1
            loser = "hlpipe's bench" if len(mine) < args.rounds else "Halide"
            why = f"{loser} fails or is wrong" if verdict == "passed" else f"{verdict} {detail}"
            print(f"{case.name:34}not timed: {why}", flush=True)
            continue
        row = {key: [min(r[key] for r in side) for side in (theirs, mine)] for key in TIMES}
        rows[case.name] = row
        cells = "".join(f"{h * 1e3:10.3f}{m * 1e3:10.3f}{h / m:6.2f}x " for h, m in (row["compile_s"], row["run_s"]))
        print(f"{case.name:34}{cells}{process_s * 1e3:10.0f}", flush=True)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    if not rows:
        print("nothing was timed")
        return 1
    compiles, runs = ([row[key][0] / row[key][1] for row in rows.values()] for key in ("compile_s", "run_s"))
    print(
        f"{len(rows)} timed, {failures} not; Halide's time over hlpipe's, geometric mean (worst): "
        f"compile {geometric_mean(compiles):.2f}x ({min(compiles):.2f}x), "
        f"run {geometric_mean(runs):.2f}x ({min(runs):.2f}x)"
    )
    short = geometric_mean(compiles) < args.compile or geometric_mean(runs) < args.run or min(runs) < args.worst
    return int(bool(failures) or short)


def main() -> int:
    passed_on = {
        "python": lambda rest: [sys.executable, "-B", *rest],
        "halide": lambda rest: [halide_cli(), *rest],
        "c++": lambda rest: ["g++", "-rdynamic", *COMPILE_FLAGS, *rest, *LINK_FLAGS],
        "workloads": lambda rest: [sys.executable, "-B", str(HERE.parent / "workloads/make.py"), *rest],
    }
    if len(sys.argv) > 1 and sys.argv[1] in passed_on:
        return subprocess.run(passed_on[sys.argv[1]](sys.argv[2:])).returncode

    parser = argparse.ArgumentParser(prog="peer", epilog=f"Also: {', '.join(passed_on)}. See bench/README.md.")
    commands = parser.add_subparsers(required=True)
    for function, timeout in ((check, 60), (bench, 90)):
        sub = commands.add_parser(function.__name__)
        sub.set_defaults(function=function)
        sub.add_argument("--timeout", type=float, default=timeout, help="seconds for one process")
        sub.add_argument("--jobs", type=int, default=os.cpu_count())
        sub.add_argument("--hlpipe", default="target/release/hlpipe")
        sub.add_argument("--target")
        sub.add_argument("--flags", default="", help="more flags for hlpipe: --flags='...'")
        sub.add_argument("cases", type=Path, nargs="+")
        if function is bench:
            sub.add_argument("--rounds", type=int, default=3)
            sub.add_argument("--against-expert", action="store_true", help="Halide runs the .cpu. schedule")
            sub.add_argument("--pin", action="store_true", help="Halide knows the inputs' exact shapes")
            sub.add_argument("--json", type=Path, help="write the times here")
            for floor in ("compile", "run", "worst"):
                sub.add_argument(f"--{floor}", type=float, default=0, help="fail below this ratio")
    args = parser.parse_args()
    os.environ.update(NO_CACHES)
    os.environ.setdefault("HL_VK_ALLOC_CONFIG", "0:0:0:0:256")  # Halide cannot allocate on lavapipe without it
    return int(args.function(args))


if __name__ == "__main__":
    sys.exit(main())
