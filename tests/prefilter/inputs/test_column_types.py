import pyarrow as pa
import pytest

from prefilter.inputs.column_types import convert_numbers


@pytest.mark.parametrize(
    ("texts", "expected", "message"),
    [
        (["12", "n/a", "#DIV/0!", None], [12, None, None, None], ""),
        (["\N{FULLWIDTH DIGIT ONE}.5", "\N{MINUS SIGN}3", "Inf", "1e-3"], [1.5, -3.0, float("inf"), 0.001], ""),
        (["1.1.1.1", "NA"], ["1.1.1.1", "NA"], ""),
        ([None], [None], ""),
        (["1,5", "0,25"], ["1,5", "0,25"], "stored as text, because '1,5'"),
        (["7", "007"], ["7", "007"], "stored as text, because '007'"),
        (["12", "1.200"], [12.0, 1.2], "'1.200' is read as a decimal fraction"),
    ],
)
def test_a_column_is_numeric_only_if_every_value_is(texts, expected, message, caplog):
    values = convert_numbers(pa.chunked_array([texts], pa.large_string()), "size").to_pylist()
    assert [(value, type(value)) for value in values] == [(value, type(value)) for value in expected]
    assert message in caplog.text
    assert bool(caplog.text) == bool(message)


def test_dotted_codes_stay_text():
    texts = pa.chunked_array([["3.10", "3.1"]], pa.large_string())
    assert convert_numbers(texts, "ec_number").to_pylist() == ["3.10", "3.1"]
