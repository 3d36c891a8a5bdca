"""How the acidity of sea water answers to carbon dioxide and to alkalinity.

    python examples/equilibrium.py [--plot ocean.png]

The equilibrium is found by SciPy's `brentq`, and its sensitivities come from `func`.
"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
from scipy.optimize import brentq

from gradsmith import func

# Rounded constants for surface water at 25 degrees Celsius, in moles for each kilogram.
SOLUBILITY, FIRST, SECOND, BORIC, WATER = 0.0284, 10**-5.85, 10**-8.97, 10**-8.60, 10**-13.22
BORON, ALKALINITY = 416e-6, 2300e-6


def carbon(pressure: Any, ph: Any) -> Any:
    """Dissolved carbon dioxide, bicarbonate and carbonate, under a pressure in microatmospheres."""
    acid = 10**-ph
    return 1e-6 * SOLUBILITY * pressure * np.array([1, FIRST / acid, FIRST * SECOND / acid**2])


def acidity(pressure: Any, alkalinity: Any = ALKALINITY) -> Any:
    """The pH at which the charges balance."""

    def excess(ph: Any) -> Any:
        acid, (_, bicarbonate, carbonate) = 10**-ph, carbon(pressure, ph)
        borate = BORON * BORIC / (BORIC + acid)
        return bicarbonate + 2 * carbonate + borate + WATER / acid - acid - alkalinity

    return brentq(excess, 4, 11)


def revelle_factor(pressure: float) -> float:
    """By how many per cent the pressure must rise for the water to hold one per cent more carbon."""
    total, slope = func.value_and_grad(lambda p: carbon(p, acidity(p)).sum())(pressure)
    return float(total / (pressure * slope))


def plot(path: str) -> None:
    from matplotlib.figure import Figure

    pressures = np.linspace(200, 1000, 33)
    figure = Figure(figsize=(8, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(pressures, [acidity(p) for p in pressures], label="equilibrium")
    ph, slope = func.value_and_grad(acidity)(420.0)
    left.plot(pressures, ph + slope * (pressures - 420), "--", label="tangent at 420")
    left.set(xlabel="CO2 (microatmospheres)", ylabel="pH")
    left.legend()
    right.plot(pressures, [revelle_factor(p) for p in pressures])
    right.set(xlabel="CO2 (microatmospheres)", ylabel="Revelle factor")
    figure.savefig(path, dpi=120)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Sensitivities of the carbonate equilibrium.")
    parser.add_argument("--plot", metavar="FILE", help="draw the curves (needs matplotlib)")
    options = parser.parse_args(arguments)
    for pressure in (280.0, 420.0, 800.0):
        ph, slopes = func.value_and_grad(acidity, (0, 1))(pressure, ALKALINITY)
        print(
            f"{pressure:4.0f} uatm: pH {ph:.3f}, {100 * slopes[0]:+.3f} for 100 uatm more, "
            f"{1e-4 * slopes[1]:+.3f} for 100 umol/kg of alkalinity, "
            f"Revelle factor {revelle_factor(pressure):.1f}"
        )
    if options.plot:
        plot(options.plot)


if __name__ == "__main__":
    main()
