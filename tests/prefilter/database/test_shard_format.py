"""A shard's packed records against its typed columns."""

import numpy as np
import pytest

from prefilter import InputError
from prefilter.database.shard_format import SCHEMA, read_rows, write_rows
from prefilter.storage import parquet


def make_row(index, length, random):
    """Use the whole range of each integer type, and a path that is not UTF-8."""
    origin = {
        "path": b"/data/caf\xe9.pdb",
        "offset": 2**40 + index,
        "size": None,
        "chain": "A",
        "checksum": 2**32 - 1,
        "container": "file",
        "member": "é".encode(),
        "extra": [1, 2],
        "has_atoms": True,
        "kept": [0, length],
        "min_plddt": 70.5,
    }
    return {
        "id": f"entry {index}",
        "description": 'a "β" \n protein',
        "sequence": "A" * length,
        "insertions": " " * length,
        "secondary": "L" * length,
        "ca": random.integers(-(2**31), 2**31, 3 * length, np.int32),
        "numbers": random.integers(-(2**31), 2**31, length, np.int32),
        "leaves": random.integers(-(2**15), 2**15, length, np.int16),
        "spans": random.integers(-(2**15), 2**15, 2 * (index % 3), np.int16),
        "origin": origin,
        "organism": "Bos taurus",
        "taxon_id": index or None,
        "plddt": random.integers(0, 101, length * (index % 2), np.uint8),
    }


@pytest.fixture(scope="module")
def rows():
    """More than pyarrow's default page size and write batch."""
    random = np.random.default_rng(0)
    return [make_row(index, int(random.integers(30, 200)), random) for index in range(1100)]


@pytest.fixture
def shard_path(rows, tmp_path):
    write_rows(tmp_path / "shard.parquet", rows, [])
    return tmp_path / "shard.parquet"


def assert_rows_equal(actual_rows, expected_rows):
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        assert actual.keys() == expected.keys()
        for name, value in expected.items():
            if isinstance(value, np.ndarray):
                np.testing.assert_array_equal(actual[name], value, strict=True)
                assert actual[name].flags.writeable
            else:
                assert actual[name] == value


@pytest.mark.parametrize("indices", [[], [0], [1099, 3, 3, 1024], range(0, 1100, 4), range(1100)])
def test_rows_are_read_as_written_with_or_without_records(rows, shard_path, indices):
    expected = [rows[index] for index in indices]
    assert_rows_equal(read_rows(shard_path, indices), expected)
    parquet.write_table(shard_path, parquet.read_table(shard_path, SCHEMA.names), {"entries": len(rows)})
    assert_rows_equal(read_rows(shard_path, indices), expected)


def test_reading_a_few_rows_decodes_no_column(rows, shard_path, monkeypatch):
    monkeypatch.delattr("pyarrow.parquet.ParquetFile.read")
    assert_rows_equal(read_rows(shard_path, range(5, 15)), rows[5:15])


def test_a_damaged_record_is_rejected(shard_path):
    data = shard_path.read_bytes()
    record = parquet.read_table(shard_path, ["packed"])["packed"][7].as_py()
    for offset in (0, 5, 100, len(record) - 1):
        damaged = bytearray(data)
        damaged[data.index(record) + offset] ^= 1
        shard_path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            read_rows(shard_path, [7])
