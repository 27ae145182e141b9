"""Compiles cases ahead of time, calls them from C, checks the results, and times them beside the JIT.

Run it as `peer python bench/aot/compare.py HLPIPE CASES...`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
sys.path.append(str(ROOT / "bench/peer"))

from case import Case  # noqa: E402

ARM = {
    "flags": ["--target", "arm-64-linux", "--runtime", f"{ROOT}/target/aarch64-runtime/hlpipe_runtime.o"],
    "compiler": ["aarch64-linux-gnu-gcc"],
    "emulator": ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"],
}
HOST = {"flags": [], "compiler": ["cc"], "emulator": []}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hlpipe")
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="how often each side is timed; the least counts")
    parser.add_argument("--launcher", default="", help="words before each timed command, such as `chrt -f 50`")
    parser.add_argument("--arm", action="store_true", help="check under qemu, after `make test-all`; no timing")
    options = parser.parse_args()
    faults = 0
    for case in Case.find(options.cases):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            program = build(options.hlpipe, case, folder, ARM if options.arm else HOST)
            output([*program, "run", *case.arguments(folder)])
            fault = case.fault(folder)
            faults += fault is not None
            line = f"{case.name:30}{fault or 'right'}"
            sides = [[*program, "bench"], [options.hlpipe, "bench", "--generic", "--json"]]
            sides = [[*options.launcher.split(), *side, *case.arguments(folder)] for side in sides]
            if options.rounds and not options.arm:
                rounds = [[seconds(side) for side in sides] for _ in range(options.rounds)]
                aot, jit = map(min, zip(*rounds, strict=True))
                line += f"  C {aot * 1e3:9.4f} ms  JIT {jit * 1e3:9.4f} ms  ratio {aot / jit:.3f}"
            print(line, flush=True)
    return int(faults > 0)


def build(hlpipe: str, case: Case, folder: Path, platform: dict[str, list[str]]) -> list[str]:
    inputs = ",".join(each["name"] for each in case.spec["inputs"] + case.spec["scalars"])
    flags = ["--emit", "header,static-library", "-o", str(folder), "--inputs", inputs, *platform["flags"]]
    output([hlpipe, "compile", str(case.dir / "pipeline.hlpipe"), *flags])
    sources = [f"{ROOT}/tests/c/run_case.c", f"{folder}/pipeline.a"]
    output([*platform["compiler"], "-O1", f"-I{folder}", *sources, "-lpthread", "-ldl", "-lm", "-o", f"{folder}/run"])
    return [*platform["emulator"], f"{folder}/run"]


def seconds(command: list[str]) -> float:
    return float(json.loads(output(command))["run_s"])


def output(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    sys.exit(main())
