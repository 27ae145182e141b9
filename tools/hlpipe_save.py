"""Saves a Halide pipeline together with what its file does not keep. Copy this into your project.

    hlpipe_save.save(hl.Pipeline(blur), [image, radius], "blur.hlpipe")
"""

import json
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import halide as hl


def save(pipeline: hl.Pipeline, inputs: Sequence[hl.ImageParam | hl.Param], path: str | os.PathLike[str]) -> None:
    """Writes `path` and `path`.json. The inputs are in the order that `compile_to` would be given."""
    described = [describe(each.parameter()) for each in inputs]
    hl.serialize_pipeline(pipeline, path)
    with open(f"{os.fspath(path)}.json", "w") as file:
        file.write('{"inputs": [\n' + ",\n".join(f"  {json.dumps(each)}" for each in described) + "\n]}\n")


def describe(parameter: hl.Parameter) -> dict[str, Any]:
    name, dims = parameter.name(), range(parameter.dimensions())
    facts: dict[str, Any] = {"name": name}
    if not parameter.is_buffer():
        for key, get in ("min", "min_value"), ("max", "max_value"), ("default", "default_value"), ("estimate",) * 2:
            facts[key] = constant(name, getattr(parameter, get)())
        return {key: value for key, value in facts.items() if value is not None}

    for part in "min", "extent", "stride":
        values = [constant(name, getattr(parameter, f"{part}_constraint")(d)) for d in dims]
        if values != [1 if (part, d) == ("stride", 0) else None for d in dims]:
            facts[part] = values
    if parameter.host_alignment() * 8 > max(parameter.type().bits(), 8):
        facts["alignment"] = parameter.host_alignment()
    getters = parameter.min_constraint_estimate, parameter.extent_constraint_estimate
    estimate = [[constant(name, get(d)) for get in getters] for d in dims]
    if estimate and all(None not in pair for pair in estimate):
        facts["estimate"] = estimate
    return facts


def constant(name: str, expr: hl.Expr) -> bool | int | float | str | None:
    if not expr.defined():
        return None
    # Python cannot look inside an Expr, and its text rounds floats.
    text = str(expr).removesuffix(">").split(": ", 1)[-1]
    if not re.fullmatch(r"(\(\w+\))?-?([\d.]+(e[-+]\d+)?[fh]?|inff?|true|false)", text):
        raise ValueError(f"{name} is constrained by {text}, which is not a constant; use add_requirement for that")
    value = hl.Func()
    value[()] = hl.f64(expr) if expr.type().is_float() else expr
    number = value.realize()[()]
    return number if math.isfinite(number) else str(number)
