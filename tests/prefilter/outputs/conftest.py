import gzip
import shutil

import pandas as pd
import pytest
from selenium.webdriver.support.ui import WebDriverWait

import prefilter

SPECIAL_NAMES = [
    "<script>document.title='x'<\\script>",
    "=1+1",
    "a; quit",
    'it\'s "quoted" (a,b):1 $x^$ [c]',
    "tab\there\npython end",
    "é",
]
MARKUP_TITLE = "</script><img src=x onerror=document.title=1>"


@pytest.fixture(scope="session")
def special_ids():
    """The ids of `special_files`, in which control characters are escaped."""
    return [name.replace("\t", "\\t").replace("\n", "\\n") for name in SPECIAL_NAMES]


@pytest.fixture(scope="session")
def special_files(targets, tmp_path_factory):
    """Cytochromes whose names and title contain characters that some output format treats as syntax."""
    directory = tmp_path_factory.mktemp("special")
    for name, source in zip(SPECIAL_NAMES, sorted(targets.glob("d*")), strict=True):
        content = f"TITLE     {MARKUP_TITLE}\n".encode() + gzip.decompress(source.read_bytes())
        (directory / f"{name}.pdb").write_bytes(content)
    return directory


@pytest.fixture(scope="session")
def special_matrix(special_files, tmp_path_factory):
    return prefilter.matrix(special_files, tmp_path_factory.mktemp("matrix"), workers=1)


@pytest.fixture(scope="session")
def special_run(special_matrix):
    return prefilter.Run.open(special_matrix.folder / "search")


@pytest.fixture
def mutable_run(special_run, tmp_path):
    """A copy of `special_run`, with its database, that a test may modify."""
    return prefilter.Run.open(shutil.copytree(special_run.folder, tmp_path / "moved run"))


class ReportPage:
    def __init__(self, browser):
        self.browser = browser

    def __getitem__(self, selector):
        return self.browser.find_element("css selector", selector)

    def get_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        return self.browser.execute_script(script, selector)

    def get_column(self, label, body="#hits", header="#columns"):
        script = "return [...document.querySelectorAll(arguments[0])].map((cell) => cell.firstChild.textContent)"
        return self.browser.execute_script(script, f"{body} td:nth-child({self.get_column_number(label, header)})")

    def get_column_number(self, label, header="#columns"):
        return self.get_texts(f"{header} th").index(label) + 1

    def download_file(self, button, path):
        self.browser.execute_cdp_cmd(
            "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(path.parent)}
        )
        self[button].click()
        WebDriverWait(self.browser, 60).until(lambda _: path.exists() and path.stat().st_size)
        return path

    def download_selection(self, directory):
        return pd.read_csv(self.download_file("#download-table", directory / "selected-hits.tsv"), sep="\t")

    def get_ca_atoms(self, model, **selection):
        """Return the position and color of the C-alpha atoms of a model in the 3D view."""
        script = "return viewer.selectedAtoms(arguments[0]).map(({x, y, z, color}) => ({x, y, z, color}))"
        return pd.DataFrame(self.browser.execute_script(script, {"model": model, "atom": "CA", **selection}))

    def select_query(self, index):
        self[f"#query option[value='{index}']"].click()


@pytest.fixture
def report_opener(browser):
    """Opens a run's report offline, and checks afterwards that it made no request and logged no error."""

    def open_report(run):
        browser.get((run.folder / "report.html").as_uri())
        WebDriverWait(browser, 120).until(lambda _: browser.execute_script("return document.body.dataset.ready"))
        return ReportPage(browser)

    browser.set_network_conditions(offline=True, latency=0, throughput=0)
    yield open_report
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []
