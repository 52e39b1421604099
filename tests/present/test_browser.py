import base64
import io
import json
import re

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from pypdf import PdfReader
from selenium import webdriver

import omm_dsl as omm
from omm_dsl.present.tables import VERDICT_WORDS

CSS = "css selector"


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
    titles = visible(page, "#certificate td:first-child")
    assert len(titles) == len(forecasts.certificate.results)
    page.find_element(CSS, "#filter").send_keys("<SCRIPT>")
    wanted = [title for title in titles if "<script>alert(1)</script>" in title]
    assert 0 < len(wanted) < len(titles)
    assert visible(page, "#certificate td:first-child") == wanted
    assert visible(page, "#count") == [f"{len(wanted)} of {len(titles)} rows"]
    assert len(page.find_elements(CSS, "script")) == 1


def test_a_heading_sorts_by_number_both_ways(page, forecasts):
    rounds = sorted(entry.rounds for entry in forecasts.certificate.results)
    for wanted in (rounds, rounds[::-1]):
        page.find_element(CSS, "#certificate th:nth-child(3) button").click()
        assert visible(page, "#certificate td:nth-child(3)") == [f"{n:,}" for n in wanted]


def test_the_filter_finds_each_verdict(page, forecasts):
    for verdict in ("met", "unclear", "missed"):
        (box := page.find_element(CSS, "#filter")).clear()
        box.send_keys(VERDICT_WORDS[verdict])
        judged = [entry for entry in forecasts.certificate.results if not entry.is_small]
        count = sum(entry.verdict == verdict for entry in judged)
        assert len(visible(page, "#certificate td:first-child")) == count


# What is wider than its box prints over its neighbour, or makes the reader scroll.
SPILLING = """
    document.body.style.fontFamily = "DejaVu Sans";
    const boxes = document.querySelectorAll(
        "html, td, th, p, h1, h3, li, dd, .scroll, #summary > *");
    return [...boxes]
        .filter((box) => box.checkVisibility() && box.clientWidth > 1)
        .filter((box) => box.scrollWidth > box.clientWidth + 1)
        .map((box) => box.tagName + " " + box.textContent.slice(0, 40));
"""


@pytest.mark.parametrize("width", [360, 600, 768, 1024, 1280, 1920])
def test_nothing_overlaps_or_scrolls_sideways_in_a_wide_font(page, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    spilling = page.execute_script(SPILLING)
    fold = page.execute_script(
        "return document.querySelector('nav').getBoundingClientRect().bottom"
    )
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert spilling == []
    assert fold < 800


def test_every_plot_loads(page):
    loaded = page.execute_script("return [...document.images].map((i) => i.naturalWidth > 0)")
    assert loaded == [True] * 9


def test_names_sort_as_numbers_do(page):
    page.find_element(CSS, "#filter").send_keys("everyone")
    page.find_element(CSS, "#certificate th button").click()
    names = visible(page, "#certificate td:first-child")
    values = [float(name.partition("v=")[2]) for name in names if "v=" in name]
    assert {0.25, 0.5} <= set(values)
    assert values == sorted(values)


def test_each_plot_says_its_result(page):
    texts = page.execute_script("return [...document.images].map((image) => image.alt)")
    assert all(re.search(r"\. .*(\d|stands out|is met)", text) for text in texts)


def test_on_paper_headings_repeat_titles_keep_their_plots_and_a_filter_is_declared(page, tmp_path):
    spec = omm.loads(
        "context x: real\naction p: {0, 1}\noutcome y: {0, 1}\n"
        + "".join(f"require r{n}[k in 1..40]: mean(k * p) <= mean(k * y) + {n}\n" for n in range(9))
    )
    spec.simulate(20, report=tmp_path / "long.html")
    first_window = page.current_window_handle
    page.switch_to.new_window()
    page.get((tmp_path / "long.html").as_uri())
    page.find_element(CSS, "#filter").send_keys("1")
    printed = PdfReader(io.BytesIO(base64.b64decode(page.print_page())))
    page.close()
    page.switch_to.window(first_window)
    page.get_log("performance")
    page.refresh()
    sheets = [" ".join(sheet.extract_text().split()) for sheet in printed.pages]
    with_rows = [text for text in sheets if re.search(r"r\d: k=\d+ [a-z ]+ 20 ", text)]
    assert len(with_rows) > 1
    assert all("coordinate verdict rounds" in text for text in with_rows)
    assert sum("Filtered by “1”" in text for text in sheets) == 1
    assert sum(text.count("The dashed line is") for text in sheets) == 9
    assert all(text.count("The dashed line is") <= text.count("mean(k * p)") for text in sheets)


# Each plot's smallest label, in points at the size at which the plot is shown.
LABEL_SIZES = """
    return [...document.images].map((image) => {
        const svg = atob(image.src.split(",")[1]);
        const sizes = [...svg.matchAll(/font(?:-size)?: ([\\d.]+)px/g)].map((match) => +match[1]);
        const drawn = +svg.match(/viewBox="0 0 ([\\d.]+)/)[1];
        return Math.min(...sizes) * image.clientWidth * 0.75 / drawn;
    });
"""


def test_printed_labels_are_legible(page):
    # The width within the margins of an A4 sheet.
    paper = {"width": 718, "height": 1000, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", paper)
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    sizes = page.execute_script(LABEL_SIZES)
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert 7 <= min(sizes) < 10


def test_every_colour_of_text_has_enough_contrast(page):
    def luminance(name):
        script = "return getComputedStyle(document.body).getPropertyValue(arguments[0])"
        channels = np.array(to_rgb(page.execute_script(script, f"--{name}").strip()))
        return ((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]

    for name in ("ink", "muted", "blue", "green", "amber", "red"):
        assert (luminance("faint") + 0.05) / (luminance(name) + 0.05) >= 5
