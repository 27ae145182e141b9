"""How hlpipe's costs grow with the stages and the pixels, and what a warm cache and a tiny call cost.

    peer python bench/scaling.py HLPIPE CASES...
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import halide as hl

sys.path.insert(0, str(Path(__file__).parent / "peer"))
from case import Case  # noqa: E402


def chain(folder: Path, style: str, stages: int) -> list[str]:
    """Save a chain of stencils that all differ, and give the arguments that run it, less a size."""
    x, y, strip = hl.vars("x y strip")
    image = hl.ImageParam(hl.Float(32), 2)
    funcs = [hl.BoundaryConditions.repeat_edge(image)]
    for n in range(stages):
        f, g = funcs[-1], hl.Func()
        g[x, y] = (f[x - 1, y] + f[x + 1, y + 1]) * hl.f32(0.5 + n / 2**20)
        funcs.append(g.vectorize(x, 8))
    out = funcs[-1].split(y, strip, y, 32).parallel(strip)
    for f in funcs[1:-1]:
        if style == "sliding":
            f.store_at(out, strip).compute_at(out, y)
        else:
            f.compute_root().parallel(y)
    return save(folder, image, out)


def save(folder: Path, image: hl.ImageParam, out: hl.Func) -> list[str]:
    path = folder / "pipeline.hlpipe"
    hl.serialize_pipeline(hl.Pipeline(out), str(path))
    return [str(path), image.name(), out.name()]


def bench(hlpipe: str, saved: list[str], size: str) -> tuple[dict[str, float], float]:
    """The times that `bench` reports, and its peak resident megabytes."""
    path, image, out = saved
    sizes = ["--extent", f"{image}={size}", "--extent", f"{out}={size}"]
    command = [hlpipe, "bench", path, f"{image}=random", *sizes, "--generic", "--json"]
    done = subprocess.run(["/usr/bin/time", "-f", "%M", *command], capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1]), int(done.stderr.split()[-1]) / 1024


def warm_milliseconds(hlpipe: str, case: Case, folder: Path) -> float:
    """From the file to callable code on a second run, as the sum of what `--timings` lists."""
    command = [hlpipe, "run", *case.arguments(folder), "--generic", "--timings"]
    environment = os.environ | {"HLPIPE_CACHE": str(folder / "cache")}
    runs = [subprocess.run(command, env=environment, capture_output=True, text=True, check=True) for _ in range(4)]
    return min(float(total) for done in runs[1:] for total in re.findall(r"\(total\) +([\d.]+) ms", done.stderr))


def main() -> None:
    hlpipe, *cases = sys.argv[1:]
    # Halide saves a long chain by recursion.
    resource.setrlimit(resource.RLIMIT_STACK, (resource.getrlimit(resource.RLIMIT_STACK)[1],) * 2)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for style in ("root", "sliding"):
            for stages in (10, 100, 1000):
                times, megabytes = bench(hlpipe, chain(folder, style, stages), "64,64")
                print(f"{stages} {style} stages: compile {times['compile_s'] * 1e3:.0f} ms, {megabytes:.0f} MB")
        for size in ("1000,1000", "1000,10000", "1000,100000"):
            times, megabytes = bench(hlpipe, chain(folder, "sliding", 10), size)
            print(f"{size} pixels: run {times['run_s'] * 1e3:.2f} ms, {megabytes:.0f} MB")

        x, y = hl.vars("x y")
        image, out = hl.ImageParam(hl.Float(32), 2), hl.Func()
        out[x, y] = image[x, y] * 2
        times, _ = bench(hlpipe, save(folder, image, out.vectorize(x, 8)), "8,1")
        print(f"a call on 8 pixels: {times['run_s'] * 1e9:.0f} ns")

        warm = [warm_milliseconds(hlpipe, case, folder) for case in Case.find([Path(case) for case in cases])]
        print(f"file to code with a warm cache: median {median(warm):.2f} ms, most {max(warm):.2f} ms")


if __name__ == "__main__":
    main()
