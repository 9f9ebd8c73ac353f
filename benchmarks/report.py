"""How long report.html takes to write, to open and to respond, at 20,000 and 200,000 tests.

    python benchmarks/report.py

Requires selenium, and chromium and chromedriver on PATH. The results are synthetic, modelled on a large real suite.
"""

import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from selenium import webdriver

from suitelens.results.document import Observation, RecordedTest, Results, write_results
from suitelens.sizes import ResourceType, compute_size

REPEAT_COUNT = 5
SEARCH = """
const box = document.querySelector("[name=query]");
box.value = "module_7 left";
box.dispatchEvent(new Event("input"));
"""
AFTER_PAINT = "return new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def generate_results(test_count):
    """Return tests with long node IDs in 1,000 modules. 20% have two observations, one of them unique."""
    rng = random.Random(1)
    tests = []
    for index in range(test_count):
        module = index * 1000 // test_count
        path = f"package/tests/area_{module // 100}/topic_{module // 10}/test_module_{module}.py"
        observations = ()
        if rng.random() < 0.2:
            data_path, location = f"data/case_{index}.csv", f"{path}:{index % 40 + 1}"
            resource_type, fixture = rng.choice(list(ResourceType)), f"server_{module % 30}"
            observations = (
                Observation(ResourceType.FILESYSTEM, f"read {data_path}", location, None, "read", data_path),
                Observation(resource_type, "use a server", "conftest.py:9", fixture, "use", "a server"),
            )
        resources = tuple({entry.resource_type for entry in observations})
        duration = rng.lognormvariate(-6.5 + module % 4, 1.3)
        size, reason = compute_size(resources, duration)
        nodeid = f"{path}::TestBehaviour{index % 7}::test_something_in_particular[float64-{index}-left-True]"
        tests.append(RecordedTest(nodeid, "passed", duration, resources, None, size, reason, observations, line=1))
    return Results(tests, size_targets={"small": 80, "medium": 15, "large": 5})


def measure_seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_page(browser, page_file):
    """Return the seconds until the page is painted after each of: opening it, a first search, sorting by node ID."""
    browser.get("about:blank")
    steps = [
        lambda: browser.get(page_file.as_uri()),
        lambda: browser.execute_script(SEARCH),
        lambda: browser.execute_script("document.querySelector('#tests th button').click()"),
    ]
    times = [measure_seconds(lambda step=step: (step(), browser.execute_script(AFTER_PAINT))) for step in steps]
    assert len(browser.find_elements("css selector", "tr.test")) == 50, "the page did not render its table"
    return times


def main():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or sys.exit("chromium is not on PATH")
    options.arguments.extend(["--headless", "--no-sandbox"])
    service = webdriver.ChromeService(shutil.which("chromedriver") or sys.exit("chromedriver is not on PATH"))
    print("| Tests | `suitelens report --html` | Page | Opening | First search | Sorting |")
    print("|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory, webdriver.Chrome(options, service) as browser:
        results, page = Path(directory, "results.json"), Path(directory, "report.html")
        command = [sys.executable, "-m", "suitelens", "report", results, "--html", page]
        for test_count in (20_000, 200_000):
            write_results(generate_results(test_count), str(results))
            write_seconds = measure_seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
            runs = [measure_page(browser, page) for _ in range(REPEAT_COUNT)]
            medians = " | ".join(f"{statistics.median(step):.2f} s" for step in zip(*runs, strict=True))
            print(f"| {test_count:,} | {write_seconds:.1f} s | {page.stat().st_size / 1e6:.1f} MB | {medians} |")


if __name__ == "__main__":
    main()
