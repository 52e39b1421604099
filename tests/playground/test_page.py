"""The playground as its visitors meet it, in a real browser. All share one server and one page."""

import http.client
import json
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

import omm_dsl as omm
from omm_dsl.playground.jobs import catalogue
from omm_dsl.playground.settings import SAMPLE, SECONDS_TO_PLAY, UPLOAD, Settings
from tests.catalogue.entries import EXAMPLES, load
from tools.browser import CSS, playground, resize, wait_for

COIN = """param slack = 0.1
action p: {0, 1}
outcome y: {0, 1}
## <b id="x">fair</b>
require fair: mean(p) == mean(y) within slack
"""
CHARTS = "[...document.querySelectorAll(arguments[0])].map((e) => getElement(e).chart.getOption())"
# The elements that reach past the screen, or whose text is cut off.
OVERFLOWING = """
    const width = document.documentElement.clientWidth;
    return [...document.querySelectorAll(".pane :is(.words, .code, td, th, .nicegui-echart)")]
        .filter((e) => e.getBoundingClientRect().right > width || e.scrollWidth > e.clientWidth + 1)
        .map((e) => e.textContent);
"""


@pytest.fixture(scope="module")
def host_folder():
    """Where the server keeps its temporary files."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def link(browser, host_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(host_folder))
        with playground("--host", "127.0.0.1") as address:
            patch.undo()
            browser.get(f"{address}#{Settings().to_link()}")
            yield address


@pytest.fixture
def visit(browser, link):
    """Paste a link into the open page, which must fetch nothing from elsewhere and log no error."""

    def open_page(**settings):
        fragment = Settings(**{"text": COIN, "rounds": 50} | settings).to_link()
        until(browser, lambda: browser.find_elements(CSS, ".cm-content"))
        # The address may be this one already.
        browser.execute_script(
            """document.querySelector(".cm-content").classList.add("earlier");
            history.replaceState(null, "", "#");
            location.hash = arguments[0];""",
            fragment,
        )
        wait_for(browser, ".cm-content:not(.earlier)")
        return browser

    resize(browser, 1366, 900)
    yield open_page
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = [
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    ]
    hosts = {urlsplit(url).netloc for url in asked if url.startswith("http")}
    assert hosts <= {urlsplit(link).netloc}
    assert [each for each in browser.get_log("browser") if each["level"] == "SEVERE"] == []


def entry(name):
    return {"text": (EXAMPLES / f"{name}.omm").read_text("utf-8"), "example": name}


def until(page, condition, seconds=60):
    return WebDriverWait(page, seconds, 0.05).until(lambda _: condition())


def click(page, selector, words=""):
    wait_for(page, selector, words)
    element = next(each for each in page.find_elements(CSS, selector) if words in each.text)
    page.execute_script("arguments[0].click()", element)


def choose(page, menu, option):
    until(page, lambda: not page.find_elements(CSS, ".q-menu"))
    page.find_element(CSS, menu).click()
    click(page, ".q-item", option)


def fill(page, selector, *keys):
    field = page.find_element(CSS, f"{selector} input")
    field.send_keys(Keys.CONTROL, "a", Keys.NULL, *keys)
    return field


def type_at_the_end(page, text):
    page.find_element(CSS, ".cm-content").click()
    keys = ActionChains(page).key_down(Keys.CONTROL).send_keys(Keys.END).key_up(Keys.CONTROL)
    keys.send_keys(text).perform()


def upload(page, path, text):
    path.write_text(text)
    page.find_element(CSS, "input[type=file]").send_keys(str(path))


def download(page, button, path):
    behaviour = {"behavior": "allow", "downloadPath": str(path.parent)}
    page.execute_cdp_cmd("Browser.setDownloadBehavior", behaviour)
    click(page, button)
    until(page, path.exists)
    return path


def charts(page, selector):
    wait_for(page, f"{selector} canvas")
    return page.execute_script(f"return {CHARTS}", f"{selector} .nicegui-echart")


# Writing


def test_an_answer_that_comes_late_undoes_no_typing(visit):
    page = visit()
    text = "require high: mean(q) >= 0.9"
    page.execute_script("""
        const emit = window.socket.emit.bind(window.socket);
        window.socket.emit = (...message) => setTimeout(() => emit(...message), 300);
    """)
    type_at_the_end(page, text[0])
    for letter in text[1:]:
        ActionChains(page).send_keys(letter).pause(0.03).perform()
    assert page.find_element(CSS, ".cm-content").text.endswith(text)
    wait_for(page, "#messages", text)
    page.execute_script("delete window.socket.emit")


def test_writing_gives_messages_colours_and_a_verdict_on_the_present_text(visit):
    page = visit()
    wait_for(page, "#check", "Feasible")
    assert "require" in wait_for(page, ".omm-keyword")
    type_at_the_end(page, "require high: mean(q) >= 0.9")
    assert "Line 6: unknown name 'q'" in wait_for(page, "#messages", ">= 0.9")
    assert wait_for(page, ".omm-error", "q") == wait_for(page, "#messages mark") == "q"
    assert page.find_element(CSS, "#check").text == ""
    wait_for(page, "#replay.old")
    click(page, "#run")
    assert wait_for(page, "#faults mark") == "q"

    type_at_the_end(page, Keys.LEFT * 8 + Keys.BACKSPACE + "p")
    assert "When the outcome averages y = 0" in wait_for(page, "#check", "Infeasible")
    fill(page, "#params", "1")
    wait_for(page, "#check", "Feasible")
    fill(page, "#params", Keys.BACKSPACE)
    wait_for(page, "#check", "Infeasible")


def test_tab_leaves_the_editor_and_the_reference_opens(visit):
    page = visit()
    wait_for(page, "#params", "slack")
    type_at_the_end(page, Keys.TAB)
    assert page.switch_to.active_element == page.find_element(CSS, "#params input")
    assert Settings.from_link(urlsplit(page.current_url).fragment).text == COIN
    click(page, "#reference .q-item")
    wait_for(page, "#reference", "emit percent")


def test_a_text_past_the_limit_is_refused_and_can_be_saved(visit, tmp_path):
    text = COIN.ljust(20_000, "\n")
    page = visit(text=text)
    wait_for(page, "#replay", "50 rounds")
    type_at_the_end(page, "#")
    wait_for(page, "#messages", "20,001 characters")
    click(page, "#run")
    wait_for(page, "#faults", "20,001 characters")
    assert download(page, "#spec", tmp_path / "spec.omm").read_text() == f"{text}#"


def test_back_and_a_reload_restore_what_was_written(visit):
    page = visit(**entry("calibration"), params={"r": 4})
    wait_for(page, ".catalogue", "calibration")
    type_at_the_end(page, "# mine")
    until(page, lambda: "calibration" not in page.find_element(CSS, ".catalogue").text)
    until(page, lambda: "mine" in Settings.from_link(urlsplit(page.current_url).fragment).text)
    choose(page, ".catalogue", "zero_sum")
    wait_for(page, ".cm-content", "scissors")
    wait_for(page, "#replay", "payment")
    for step in (page.back, page.refresh):
        step()
        wait_for(page, ".cm-content", "# mine")
        wait_for(page, "#params", "r")
        assert page.find_element(CSS, "#params input").get_attribute("value") == "4"
    page.execute_script("location.hash = 'damaged'")
    wait_for(page, ".q-notification", "damaged")
    wait_for(page, ".cm-content", "# mine")


# Watching


def test_any_round_opens_by_its_number_or_by_a_click(visit):
    page = visit(rounds=200, rival="follow the leader", seed=3)
    result = omm.loads(COIN).simulate(200, seed=3, trace=True)
    wait_for(page, ".certificate", str(result).splitlines()[0])
    assert "outcomes" in wait_for(page, "#comparison", "did better")
    # The caption is text, and no element.
    assert '<b id="x">' in wait_for(page, ".certificate td")
    assert not page.find_elements(CSS, "#x")

    fill(page, ".round", "137")
    look = wait_for(page, "#look", "Round 137")
    before, after = 100 * result.trace.weights["fair+"][[137, 138]]
    assert f"fair too high\n{before:.3g}% → {after:.3g}%" in look
    assert f"It played p = {result.actions.p[136]}" in look

    canvas = page.find_element(CSS, ".totals canvas")
    ActionChains(page).move_to_element_with_offset(canvas, -60, -20).click().perform()
    number = int(wait_for(page, ".totals", "round ").partition("round ")[2].split()[0])
    wait_for(page, "#look", f"Round {number}\n")
    marks = [chart["series"][-1]["markLine"]["data"] for chart in charts(page, "#replay")]
    assert marks == [[{"xAxis": number}]] * 3


def test_a_result_is_marked_as_old_exactly_while_its_inputs_differ(visit):
    page = visit()
    wait_for(page, "#replay", "50 rounds")
    for field, other, same in [
        (".seed", "1", "0"),
        (".rounds", "9", "50"),
        ("#params", "1", "0.1"),
    ]:
        fill(page, field, other)
        wait_for(page, "#replay.old")
        wait_for(page, ".outdated", "Press Run")
        fill(page, field, same)
        wait_for(page, "#replay:not(.old)")
    for menu, other in [(".rule", "fixed"), (".against", "drift")]:
        choose(page, menu, other)
        wait_for(page, "#replay.old")
        click(page, "#run")
        wait_for(page, "#replay:not(.old)")

    field = fill(page, ".rounds", "30000", Keys.TAB)
    click(page, "#run")
    wait_for(page, "#faults", "from 1 to 25,000")
    assert field.get_attribute("value") == "30000"
    until(page, lambda: not page.find_elements(CSS, "#run .q-spinner"))


def test_a_long_sample_is_played(visit):
    page = visit(**entry("doctor_visits"), against=SAMPLE)
    wait_for(page, "#replay", "20,190 rounds")
    wait_for(page, "#table-name", "doctor_visits.csv")
    fill(page, ".round", "20190")
    wait_for(page, "#look", "Round 20,190")


@pytest.mark.slow
@pytest.mark.parametrize("name", catalogue())
def test_every_entry_runs_on_its_sample_and_against_worst(visit, name):
    rows = len(pd.read_csv(EXAMPLES / f"{name}.csv"))
    for against, rounds in [(SAMPLE, rows), ("worst", 20)]:
        page = visit(**entry(name), against=against, rounds=20)
        assert f" {rounds:,} rounds" in wait_for(page, ".certificate, #faults")
        assert "Round 1" in wait_for(page, "#look")


def test_an_upload_is_played_and_the_results_are_downloaded(visit, tmp_path):
    page = visit(against=UPLOAD, params={"slack": 0.25})
    wait_for(page, "#replay > *")
    upload(page, tmp_path / "typo.csv", "y\n1\nmaybe\n")
    assert "/tmp" not in wait_for(page, "#faults", "typo.csv")
    upload(page, tmp_path / "mine.csv", "y,note\n1,=1+1\n0,b\n1,c\n")
    wait_for(page, "#replay", "3 rounds")
    wait_for(page, "#table-name", "mine.csv")

    spec = download(page, "#spec", tmp_path / "spec.omm")
    assert spec.read_text() == COIN.replace("0.1", "0.25")
    written = pd.read_csv(download(page, "#actions", tmp_path / "actions.csv"))
    assert written.p.tolist() == omm.load(spec).run(tmp_path / "mine.csv").actions.p.tolist()
    assert written.note[0] == "'=1+1"
    assert "3 rounds" in download(page, "#report", tmp_path / "report.html").read_text()


def test_a_reload_stops_the_run_and_leaves_no_upload(visit, host_folder, tmp_path):
    page = visit(**entry("regression"), against=UPLOAD)
    wait_for(page, "#faults")
    began = time.monotonic()
    upload(page, tmp_path / "slow.csv", "x_1,x_2,y\n" + "0.5,0.1,1\n-0.2,0.4,0\n" * 12_000)
    kept = until(page, lambda: list(host_folder.glob("*/*/slow.csv")))[0]
    page.execute_script("setTimeout(() => location.reload())")
    until(page, lambda: not kept.exists())
    # So it was the reload that stopped it, and not the limit.
    assert time.monotonic() - began < SECONDS_TO_PLAY


def test_two_visitors_share_nothing(visit, link):
    page = visit(text=f"{COIN}# a secret")
    first = page.current_window_handle
    page.switch_to.new_window()
    page.get(link)
    assert "secret" not in wait_for(page, ".cm-content", "calibrated")
    wait_for(page, "#replay", "2,000 rounds")
    page.close()
    page.switch_to.window(first)
    assert "secret" in wait_for(page, ".cm-content")
    wait_for(page, "#replay", " 50 rounds")


def test_the_certificate_and_its_prices_fit_any_screen(visit):
    page = visit(**entry("lending"), against=SAMPLE)
    certificate = load("lending").run(EXAMPLES / "lending.csv").certificate
    shown = wait_for(page, ".certificate", "region=north")
    assert f"{certificate.results[0].price:.2f}"[:-1] in shown
    wait_for(page, ".prices canvas")
    for width in (390, 1000, 1920):
        resize(page, width, 800)
        until(page, lambda: page.execute_script(OVERFLOWING) == [], 10)
        assert page.execute_script("return document.documentElement.scrollWidth") <= width


# Fighting


def test_the_adversary_sees_the_excess_fall_and_does_not_win(visit):
    page = visit(**entry("calibration"), tab="Fight", rule="follow the leader")
    wait_for(page, ".moves button", "y = 1")
    page.execute_script(
        "for (let k = 0; k < 30; k++) document.querySelectorAll('.moves button')[1].click()"
    )
    assert "win:" not in wait_for(page, "#position", "Round 31")
    # The rule is the fight's own, and not that of the other tab.
    weights = load("calibration").run({"y": [1] * 30}).learner.weights()
    assert f"→ {100 * max(weights.values()):.3g}%" in wait_for(page, "#position .weight-bars")

    click(page, ".ways button", "In order")
    wait_for(page, ".result", "The learner wins")
    excess, bound = (np.array(line["data"]) for line in charts(page, "#position")[0]["series"])
    assert len(excess) == 530
    assert (excess[:, 1] < bound[:, 1]).all()
    click(page, "#back")
    wait_for(page, "#position", "Round 31")
    type_at_the_end(page, "#")
    wait_for(page, "#position.old", "Round 31")


def test_enter_plays_a_typed_move_and_a_wrong_one_is_refused(visit):
    page = visit(**entry("calibration"), tab="Fight")
    wait_for(page, "#play")
    fill(page, "#position", "7", Keys.ENTER)
    wait_for(page, "#fight-faults", "outside")
    field = fill(page, "#position", "0.5", Keys.ENTER)
    wait_for(page, "#position", "Round 2")
    assert page.switch_to.active_element == field
    ActionChains(page).send_keys(Keys.ENTER).perform()
    wait_for(page, "#position", "Round 3")


def test_the_learner_is_told_who_lost_and_why(visit):
    page = visit()
    click(page, "#fight")
    click(page, "button", "Be the learner")
    click(page, ".moves button", "p = 0")
    wait_for(page, ".score", "The outcome was y = 1. Your excess per round is 0.9,")
    click(page, ".ways button", "In order")
    assert "draws lots" in wait_for(page, ".result", "You lost: the bound on 'fair too low' broke")


def status(link, method="GET", **headers):
    place = urlsplit(link)
    connection = http.client.HTTPConnection(place.netloc)
    connection.request(method, f"{place.path}?{place.query}", headers=headers)
    return connection.getresponse().status


def test_only_the_page_and_its_link_are_let_in(link):
    assert status(link) == 200
    assert status(link.partition("?")[0]) == status(link[:-1] + "!") == 403
    assert status(link, Origin="http://elsewhere.invalid") == 403
    assert status(link, "POST", **{"Content-Length": "9000000"}) == 413
