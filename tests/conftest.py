"""The order of the tests, and fixtures for data and programs that may be missing; each skips the test if so."""

import os
import shutil
from pathlib import Path

import pytest

SLOWEST_FILES = {"test_examples.py", "test_failures.py", "test_queues.py"}


def pytest_collection_modifyitems(items):
    """Run the slowest files first, so that parallel processes finish together."""
    items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)


@pytest.fixture(scope="session")
def shared_data():
    """The directory of reference data beside the checkout."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the reference data in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def real_dalilite():
    if not (os.environ.get("DALILITE_BIN") or shutil.which("dali.pl")):
        pytest.skip("needs DaliLite: set DALILITE_BIN")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Headless Chromium, which draws WebGL in software and can reach no other host."""
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = [
        "headless",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "use-angle=swiftshader",
        "enable-unsafe-swiftshader",
        "window-size=1500,1200",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"user-data-dir={tmp_path_factory.mktemp('browser')}",
    ]
    if os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver
