import json
import os
import shutil

import pytest

webdriver = pytest.importorskip("selenium.webdriver")

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CSS = "css selector"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium and chromedriver are not both on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in [*FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # Given the driver's path, selenium does not look for one to download.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.get("about:blank")
        yield opened


@pytest.fixture(scope="module")
def address(forecasts, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    forecasts.report(path)
    return path.as_uri()


@pytest.fixture
def page(browser, address):
    """The open report. Whatever a test does to it, it must log nothing and fetch nothing."""
    browser.get_log("performance")
    browser.get_log("browser")
    browser.get(address)
    yield browser
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in asked if not url.startswith("data:")} == {address}


def visible(page, selector):
    script = """return [...document.querySelectorAll(arguments[0])]
        .filter((element) => element.checkVisibility()).map((element) => element.textContent)"""
    return page.execute_script(script, selector)


def test_the_slider_shows_what_happened_in_each_round(page, forecasts, sales):
    slider = page.find_element(CSS, "#slider")
    assert visible(page, ".moment h3") == ["Round 3,000"]
    for key, number in ((webdriver.Keys.HOME, 1), (webdriver.Keys.RIGHT, 2)):
        slider.send_keys(key)
        drawn = f"{forecasts.actions['p'][number - 1]:g}"
        assert visible(page, ".moment h3") == [f"Round {number}"]
        assert visible(page, ".context dd") == [sales["shop"][number - 1]]
        assert visible(page, ".strategy dd") == [drawn]
        assert f"p = {drawn}" in visible(page, ".strategy li span")
        assert visible(page, ".outcome dd") == [str(sales["y"][number - 1])]
        assert len(visible(page, ".weights li")) == 8


def test_the_filter_finds_a_group_named_like_a_script_as_text(page, forecasts):
    titles = [entry.title for entry in forecasts.certificate.results]
    assert visible(page, "#certificate td:first-child") == titles
    page.find_element(CSS, "#filter").send_keys("<SCRIPT>")
    wanted = [title for title in titles if "<script>alert(1)</script>" in title]
    assert 0 < len(wanted) < len(titles)
    assert visible(page, "#certificate td:first-child") == wanted
    assert visible(page, "#count") == [f"{len(wanted)} of {len(titles)} rows"]
    assert len(page.find_elements(CSS, "script")) == 1


def test_a_heading_sorts_by_number_both_ways(page, forecasts):
    means = sorted(entry.mean for entry in forecasts.certificate.results)
    for wanted in (means, means[::-1]):
        page.find_element(CSS, "#certificate th:nth-child(3) button").click()
        shown = [float(text) for text in visible(page, "#certificate td:nth-child(3)")]
        assert shown == pytest.approx(wanted, abs=1e-4)


def test_every_plot_loads_and_the_page_fits_a_phone(page):
    phone = {"width": 360, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    width = page.execute_script("return document.documentElement.scrollWidth")
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert width == 360
    loaded = page.execute_script("return [...document.images].map((i) => i.naturalWidth > 0)")
    assert loaded == [True] * 7
