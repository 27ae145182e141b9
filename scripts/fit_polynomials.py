"""Prints the coefficient tables of src/lower/expand/math.rs, lowest degree first."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Function = Callable[[Array], Array]


def fit(name: str, f: Function, lead: Function, powers: range, low: float, high: float) -> None:
    """Fits f(x) = lead(x) + sum of c * x**power with the least worst relative error (Lawson)."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)
    x = x[abs(x) > 1e-3]
    basis = np.stack([x**power / f(x) for power in powers], axis=1)
    goal = (f(x) - lead(x)) / f(x)
    coefficients: list[np.float32] = []
    # Each coefficient is rounded to f32 in turn, so that the later ones make up for it.
    for first in range(len(powers)):
        rest, weights = basis[:, first:], np.ones_like(x)
        for _ in range(60):
            root = np.sqrt(weights)
            solution = np.linalg.lstsq(rest * root[:, None], goal * root, rcond=None)[0]
            weights *= abs(rest @ solution - goal) + 1e-18
            weights /= weights.sum()
        coefficients.append(np.float32(solution[0]))
        goal = goal - basis[:, first] * float(coefficients[-1])
    table = ", ".join(str(c) for c in coefficients)
    print(f"const {name}: &[f64] = &[{table}]; // {abs(goal).max():.1e}")


def main() -> None:
    eighth_turn = np.pi / 4 + 0.01
    fit("EXP", np.exp, lambda x: 1 + x, range(2, 7), 0, np.log(2))
    fit("LOG", np.log1p, np.positive, range(2, 10), 0.5**0.5 - 1, 2**0.5 - 1)
    fit("SIN", np.sin, np.positive, range(3, 9, 2), 0, eighth_turn)
    fit("COS", np.cos, np.ones_like, range(2, 10, 2), 0, eighth_turn)
    fit("TAN", np.tan, np.positive, range(3, 15, 2), 0, eighth_turn)
    fit("ASIN", np.arcsin, np.positive, range(3, 13, 2), 0, 0.5)
    fit("ATAN", np.arctan, np.positive, range(3, 19, 2), 0, 1)
    fit("SINH", np.sinh, np.positive, range(3, 9, 2), 0, 1)
    fit("TANH", np.tanh, np.positive, range(3, 13, 2), 0, 0.625)


if __name__ == "__main__":
    main()
