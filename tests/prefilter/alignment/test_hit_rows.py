from dataclasses import replace

import numpy as np
import pytest

import prefilter
from dali_wrappers import Alignment, Chain
from dali_wrappers.alignment import NO_ALIGNMENT, UnitPair
from prefilter.alignment.hit_rows import build_hit_row

POSITIONS = np.arange(30, dtype=np.float32).reshape(10, 3)
QUERY = Chain("q", "ACDEFGHIXL", POSITIONS, np.array([-2, -1, 1, 1, 2, 3, 7, 8, 9, 10]), "   A      ")
TARGET = Chain("t", "MACDWHIXL", POSITIONS[:9], np.arange(1, 10), " " * 9)


def test_row_uses_the_authors_numbers_and_dalis_letter_case():
    alignment = Alignment(np.array([[0, 1, 4], [6, 5, 4]]), 3, 20, 1, np.eye(3), np.zeros(3))
    row = build_hit_row(QUERY, TARGET, alignment)
    assert (row["query_ranges"], row["target_ranges"]) == ("-2..1A,7..10", "2..5,6..9")
    assert (row["query_alignment"], row["target_alignment"]) == ("ACDEfgHIXL", "ACDW--HIXL")
    assert (row["lali"], row["identity"], row["identical"]) == (8, 75, False)
    assert row["identity"] == alignment.identity(QUERY.sequence, TARGET.sequence)
    assert (row["qcov"], row["tcov"]) == (8 / 10, 8 / 9)


def test_row_has_the_unit_pair_and_the_mean_plddt_of_the_aligned_residues():
    unit_pair = UnitPair(np.array([[0, 4], [8, 10]]), np.array([[0, 9]]), lali=6, rmsd=0.5)
    alignment = Alignment(np.array([[0, 1, 4], [6, 5, 4]]), 3, 20, 1, np.eye(3), np.zeros(3), unit_pair)
    query = replace(QUERY, plddt=np.array([100] * 4 + [0, 0] + [50] * 4, np.uint8))
    row = build_hit_row(query, replace(TARGET, organism="Bos taurus", taxon_id=9913), alignment)
    assert (row["query_plddt"], row["target_plddt"]) == (75, None)
    assert (row["query_unit_ranges"], row["target_unit_ranges"]) == ("-2..1A,9..10", "1..9")
    assert [row[name] for name in ("query_unit_length", "target_unit_length", "unit_lali", "unit_rmsd")] == [
        6,
        9,
        6,
        0.5,
    ]
    assert (row["organism"], row["taxon_id"]) == ("Bos taurus", 9913)


def test_a_permuted_alignment_reports_where_the_query_starts():
    permutant = replace(QUERY, id="p", sequence="HIXLACDEFG")
    alignment = Alignment(np.array([[6, 0, 4], [0, 4, 6]]), 3, 20, 0, np.eye(3), np.zeros(3))
    row = build_hit_row(replace(QUERY, sequence="ACDEFGHIKL"), replace(permutant, sequence="HIKLACDEFG"), alignment)
    assert (row["permutation_start"], row["query_ranges"], row["identical"]) == ("7", "7..10,-2..3", False)
    assert row["query_alignment"] == row["target_alignment"] == "HIKLACDEFG"


def test_row_without_an_alignment_has_no_rmsd_or_lddt():
    row = build_hit_row(QUERY, TARGET, NO_ALIGNMENT)
    assert [row[name] for name in ("identity", "qcov", "tcov", "tm_score", "rmsd", "lddt")] == [0, 0, 0, 0, None, None]


def test_search_appends_the_quality_columns(exhaustive, queries, targets):
    assert exhaustive.table.column_names[24:29] == ["description", "qcov", "tcov", "tm_score", "lddt"]
    (hit,) = exhaustive.top("1ldm_A", 1)
    expected = prefilter.align(queries / "1ldm_A.pdb.gz", targets / f"{hit['target']}.pdb.gz", thorough=True).hit
    for name in "qcov", "tcov", "tm_score", "lddt":
        assert 0.8 < hit[name] == pytest.approx(expected[name])
