"""A headless browser and a running playground, for the tests, a benchmark and the picture."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.support.wait import WebDriverWait

CSS = "css selector"
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-background-timer-throttling",
    "--disable-component-update",
    "--disable-sync",
]


def is_installed() -> bool:
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


@contextmanager
def chromium() -> Iterator[webdriver.Chrome]:
    """It logs its console and its requests."""
    options = webdriver.ChromeOptions()
    options.binary_location = str(shutil.which("chromium"))
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*FLAGS, f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        for flag in flags:
            options.add_argument(flag)
        # Given the driver's path, selenium does not look for one to download.
        with webdriver.Chrome(
            options, webdriver.ChromeService(shutil.which("chromedriver"))
        ) as opened:
            opened.get("about:blank")
            yield opened


@contextmanager
def playground(*arguments: str) -> Iterator[str]:
    """Run `omm playground` on a free port, and give its link."""
    command = [
        sys.executable,
        "-m",
        "omm_dsl",
        "playground",
        "--port=0",
        "--no-browser",
        *arguments,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield re.findall(r"http\S+", server.stdout.readline())[0]
        finally:
            server.send_signal(signal.SIGINT)


def resize(browser: webdriver.Chrome, width: int, height: int) -> None:
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)


def wait_for(browser: webdriver.Chrome, selector: str, words: str = "") -> str:
    """The text of what a selector finds, once it holds some words."""

    def text(_: object) -> list[str]:
        texts = [each.text for each in browser.find_elements(CSS, selector)]
        return ["\n".join(texts)] if texts and words in "\n".join(texts) else []

    waiting = WebDriverWait(browser, 60, 0.05, [StaleElementReferenceException])
    return waiting.until(text, f"{selector} never showed {words!r}")[0]


if __name__ == "__main__":
    # Outside a checkout, this shows that an installed playground opens and plays.
    with playground() as link, chromium() as page:
        page.get(link)
        print(wait_for(page, "#check", "Feasible").splitlines()[0])
        wait_for(page, "#replay canvas")
