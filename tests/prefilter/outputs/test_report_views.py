"""The report's views of several hits, and of sites, pLDDT and metadata."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from Bio import AlignIO

import prefilter
from dali_wrappers.alignment import expand_blocks

TARGET_IDS = ["1i0z_A", "1a5z_A", "1emd_A", "5mdh_A"]
METADATA = """id\tconstructor\tsize\tnotes
1i0z_A\t<b>heart</b>\t0.00012\t{long_text}
1a5z_A\t=thermophile\t300\t
1emd_A\t\t25\tmalate
"""


@pytest.fixture(scope="module")
def annotated_run(queries, targets, tmp_path_factory):
    """A dehydrogenase with three sites and a made-up pLDDT, against four relatives with metadata."""
    directory = tmp_path_factory.mktemp("annotated")
    (directory / "metadata.tsv").write_text(METADATA.format(long_text="é" * 400), "utf-8")
    paths = [targets / f"{name}.pdb.gz" for name in TARGET_IDS]
    database = prefilter.createdb(paths, directory / "db", metadata=directory / "metadata.tsv", embed=False, workers=1)
    (query,) = prefilter.info(queries / "1ldm_A.pdb.gz")
    query = replace(query, plddt=np.resize([90, 89, 50, 49], len(query)))
    return prefilter.search(query, database, directory / "run", sites=[5, 100, 193], exhaustive=True, workers=1)


def test_stacked_alignment_matches_the_export(report_opener, annotated_run, tmp_path):
    page = report_opener(annotated_run)
    expected = AlignIO.read(prefilter.export(annotated_run, "fasta", tmp_path / "export") / "1ldm_A.fasta", "fasta")
    rows = [str(record.seq) for record in expected]
    assert page.get_texts("#stack-header tr:last-child td, #stack td") == rows
    letters = np.array(list(map(list, rows)))
    for name, is_counted in ("aligned", letters[1:] != "-"), ("identical", letters[1:] == letters[0]):
        heights = re.findall(r"V-?(\d+)h1", page[f"#{name}-counts"].get_dom_attribute("d"))
        assert list(map(int, heights)) == is_counted.sum(axis=0).tolist()
    (ruler,) = page.get_texts("#stack-header tr:first-child td")
    assert ruler.index(" 100 ") + 1 == annotated_run.summary["queries"]["1ldm_A"]["sites"][1]["index"]

    page["#filter-identity"].send_keys("30")
    assert page.get_texts("#stack td") == rows[1:3]
    page["#hits tr:last-child input"].click()
    page["#stack-source option[value='selected']"].click()
    actual = AlignIO.read(page.download_file("#download-stack", tmp_path / "stacked-hits.fasta"), "fasta")
    assert [(record.id, str(record.seq)) for record in actual] == [("1ldm_A", rows[0]), ("1a5z_A", rows[2])]


def test_sites_are_marked_and_filtered(report_opener, annotated_run):
    page = report_opener(annotated_run)
    hits = annotated_run.hits
    assert page.get_texts("#hits .sequence") == list(hits["site_residues"])
    assert "".join(page.get_texts("#stack .site, #stack .changed-site")) == "".join(hits["site_residues"])
    assert len(page.get_texts("#stack .site")) == len(page.get_texts("#hits .site")) == hits["sites_conserved"].sum()
    assert len(page.get_ca_atoms(0, isSite=True)) == 3
    page["#filter-sites_conserved"].send_keys("2")
    expected = list(hits["target"][hits["sites_conserved"] >= 2])
    assert 0 < len(expected) < len(hits)
    assert page.get_column("Target") == expected


def test_selected_hits_are_superposed_together(report_opener, annotated_run):
    page = report_opener(annotated_run)
    page["#superpose-selected"].click()
    page["#select-matching"].click()
    page["#show-unaligned"].click()
    query_ca = page.get_ca_atoms(0)[["x", "y", "z"]].to_numpy()
    colors = set()
    for model, hit in enumerate(annotated_run.table.to_pylist(), start=1):
        atoms = page.get_ca_atoms(model)
        differences = atoms[["x", "y", "z"]].to_numpy() - query_ca[expand_blocks(np.array(hit["blocks"]))[0]]
        assert np.linalg.norm(differences) / np.sqrt(hit["lali"]) == pytest.approx(hit["rmsd"], abs=0.02)
        colors |= set(atoms["color"])
    assert len(colors) == len(TARGET_IDS)
    page["#clear-selection"].click()
    assert page.get_texts("#legend .legend-entry") == ["■ 1ldm_A", "■ 1i0z_A", "■ sites"]


def test_residues_are_colored_by_plddt(report_opener, annotated_run):
    page = report_opener(annotated_run)
    page["#coloring option[value='plddt']"].click()
    assert list(page.get_ca_atoms(0)["color"][:4]) == ["#0053d6", "#65cbf3", "#ffdb13", "#ff7d45"]
    assert set(page.get_ca_atoms(1)["color"]) == {"#b8c0ca"}  # A crystal structure has no pLDDT.


def test_metadata_is_shown_searched_and_downloaded(report_opener, annotated_run, tmp_path):
    page = report_opener(annotated_run)
    assert "notes" not in page.get_texts("#columns th")
    page["summary"].click()
    page["#show-metadata-notes"].click()
    assert page.get_texts("#hits tr:first-child td")[-3:] == ["<b>heart</b>", "0.00012", "é" * 300 + "…"]
    page["#select-matching"].click()
    actual = page.download_selection(tmp_path)
    expected = pd.read_csv(annotated_run.folder / "hits.tsv", sep="\t")
    pd.testing.assert_frame_equal(actual[["constructor", "size"]], expected[["constructor", "size"]])
    page["#filter-metadata-size"].send_keys("25")
    assert page.get_column("Target") == ["1a5z_A", "1emd_A"]
    page["#hit-filter"].send_keys("THERMO")
    assert page.get_column("Target") == ["1a5z_A"]
