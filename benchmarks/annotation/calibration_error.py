"""The agreement of predicted probabilities with outcomes."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

BIN_COUNT = 10


class Reliability(NamedTuple):
    """A reliability curve with bins of equal weight, and its summary statistics."""

    predicted: list[float]
    """The mean probability in each bin."""
    observed: list[float]
    """The fraction of positive outcomes in each bin."""
    calibration_error: float
    """The mean absolute difference between the two."""
    brier_score: float
    baseline_brier_score: float
    """The Brier score of predicting the base rate for every case."""

    @classmethod
    def from_predictions(cls, probabilities: ArrayLike, outcomes: ArrayLike, weights: ArrayLike = 1) -> Self:
        """Bin `probabilities` and boolean `outcomes`, both of shape (cases,), with the cases' `weights`."""
        predictions = np.asarray(probabilities, np.float64)
        labels = np.asarray(outcomes, np.float64)
        shares = np.ones(len(labels)) * np.asarray(weights)
        shares /= shares.sum()
        # Ties are broken at random. Otherwise a bin would consist of a few adjacent queries.
        order = np.lexsort((np.random.default_rng(0).random(len(predictions)), predictions))
        bin_indices = ((np.cumsum(shares[order]) - shares[order] / 2) * BIN_COUNT).astype(int)
        bins = np.split(order, np.flatnonzero(np.diff(bin_indices)) + 1)
        predicted = np.array([np.average(predictions[rows], weights=shares[rows]) for rows in bins])
        observed = np.array([np.average(labels[rows], weights=shares[rows]) for rows in bins])
        base_rate = float(shares @ labels)
        return cls(
            predicted=predicted.tolist(),
            observed=observed.tolist(),
            calibration_error=float(np.abs(predicted - observed).mean()),
            brier_score=float(shares @ (predictions - labels) ** 2),
            baseline_brier_score=base_rate * (1 - base_rate),
        )
