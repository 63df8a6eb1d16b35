"""The relatedness score of a hit, and the probabilities that it shares its query's SCOPe superfamily and fold."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dali_wrappers import HIT_Z
from prefilter.alignment.hit_table import PROBABILITY_COLUMNS

INPUT_COLUMNS = ["z", "log_odds"]
"""The columns of `PAIR_RESULT_SCHEMA` that this module reads."""


def compute_scores(table: pa.Table) -> NDArray[np.float64]:
    """Return the relatedness of each row of a `table` with the `INPUT_COLUMNS`.

    For a hit it is -ln(1 - `p_superfamily`), which is positive. For any other pair it is Z - 2, or -inf without a Z.
    """
    z = table["z"].fill_null(-np.inf).to_numpy()
    return np.logaddexp(0, _read_log_odds(table)[0]) + np.minimum(z - HIT_Z, 0)


def compute_probabilities(table: pa.Table) -> dict[str, pa.Array]:
    """Return each of the `PROBABILITY_COLUMNS` for a `table` with the `INPUT_COLUMNS`; null where Z is under 2."""
    # A superfamily lies within a fold, so `p_fold` is at least `p_superfamily`.
    log_odds = np.maximum.accumulate(_read_log_odds(table))
    return {
        name: pa.array(np.exp(-np.logaddexp(0, -row)), mask=row == -np.inf)
        for name, row in zip(PROBABILITY_COLUMNS, log_odds, strict=True)
    }


def _read_log_odds(table: pa.Table) -> NDArray[np.float64]:
    """Return shape (2, rows), with -inf for a pair that is not a hit."""
    log_odds = np.full((len(table), len(PROBABILITY_COLUMNS)), -np.inf)
    values = pc.list_flatten(table["log_odds"]).to_numpy()
    log_odds[table["log_odds"].is_valid().to_numpy()] = values.reshape(-1, len(PROBABILITY_COLUMNS))
    return log_odds.T
