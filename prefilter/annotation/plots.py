"""The figure of the exchangeability test. It avoids Matplotlib's global state, which a notebook's plots depend on."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from prefilter.storage.files import write_atomically


def plot_distributions(samples: Mapping[str, Sequence[NDArray[np.float64]]], output_path: Path) -> None:
    """Plot empirical cumulative distributions, one panel per statistic.

    Args:
        samples: The calibration's values and the queries' values, by the name of the statistic. Values of -inf count
            toward the distribution, and lie to the left of the plotted range.
        output_path: The PNG file.
    """
    from matplotlib.figure import Figure

    width = 3.6 * len(samples)
    figure = Figure(figsize=(width, 3.3))
    # A layout engine would draw the figure twice.
    figure.subplots_adjust(left=0.65 / width, right=1 - 0.25 / width, bottom=0.16, top=0.97, wspace=0.12)
    panels = figure.subplots(1, len(samples), sharey=True, squeeze=False)[0]
    for axes, (statistic, pair) in zip(panels, samples.items(), strict=True):
        finite_values = np.concatenate([values[values > -np.inf] for values in pair])
        low, high = (finite_values.min(), finite_values.max()) if len(finite_values) else (0, 1)
        for name, values in zip(("calibration", "queries"), pair, strict=True):
            steps = np.r_[low, np.sort(values[values > -np.inf]), high]
            fractions = np.searchsorted(np.sort(values), steps, side="right") / len(values)
            axes.step(steps, fractions, where="post", label=f"{name} ({len(values):,})")
        axes.set(xlabel=statistic.capitalize(), ylim=(0, 1.02))
        axes.locator_params(axis="x", nbins=4)  # Similarities have long tick labels.
        axes.legend(frameon=False, loc="lower right")
    panels[0].set_ylabel("Cumulative fraction")
    with write_atomically(output_path) as temporary_path:
        figure.savefig(temporary_path, dpi=130)
