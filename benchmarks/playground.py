"""How long the playground's visitors wait: python -m benchmarks.playground

A lone visitor's waits are timed inside the page, from the event to the change that answers it. The
crowd speaks the page's protocol with no browser, since 30 of those would take the server's cores.
"""

import asyncio
import re
import statistics
import sys
import time
from collections.abc import Iterator
from urllib.parse import urlencode

import aiohttp
import numpy as np
import socketio

from benchmarks.measuring import print_targets
from omm_dsl.playground.jobs import catalogue
from omm_dsl.playground.settings import MOST_ROUNDS, SECONDS_TO_PLAY, Settings
from tools.browser import CSS, chromium, playground, wait_for

Figures = Iterator[tuple[str, float, float]]
VISITORS = 30
SECONDS_TO_OPEN = 40
SECONDS_OF_CLICKS = 15
# It clicks Run, and notes the seconds until a plot or a message has come.
CLICK = """
    window.waited = null;
    setTimeout(() => {
        const began = performance.now(), old = document.querySelector("#replay canvas");
        new MutationObserver((_, observer) => {
            const shown = document.querySelector("#replay canvas, #faults .note");
            if (!shown || shown === old) return;
            window.waited = (performance.now() - began) / 1000;
            observer.disconnect();
        }).observe(document.body, {childList: true, subtree: true});
        document.querySelector("#run").click();
    }, 0);
"""
KEY = """
    window.waited = null;
    document.addEventListener("keydown", () => {
        const began = performance.now();
        new MutationObserver(() => { window.waited ??= (performance.now() - began) / 1000; })
            .observe(document.querySelector("#messages"), {childList: true});
    }, {once: true, capture: true});
"""


def waited(page) -> float:
    while (seconds := page.execute_script("return window.waited")) is None:
        time.sleep(0.1)
    return seconds


def visit(page, link: str, name: str, **settings) -> None:
    text = catalogue()[name].read_text("utf-8")
    page.get("about:blank")
    page.get(f"{link}#{Settings(text=text, **settings).to_link()}")
    wait_for(page, "#check", "value")


def alone(page, link: str) -> Figures:
    keys = {}
    runs = {}
    # Responses are searched for in Python, and `regression` runs through cvxpy.
    texts = {name: path.read_text("utf-8") for name, path in catalogue().items()}
    for name in (k for k, text in texts.items() if "\nrespond" not in text and k != "regression"):
        visit(page, link, name, rounds=1)
        page.find_element(CSS, ".rounds input").send_keys("\b2000")
        time.sleep(0.2)
        page.execute_script(CLICK)
        runs[name] = waited(page)
        page.execute_script(KEY)
        page.find_element(CSS, ".cm-content").send_keys("?")
        keys[name] = waited(page)
    slowest = sorted(runs, key=runs.__getitem__, reverse=True)
    yield "From a key to its message, at worst", max(keys.values()), 0.5
    yield (
        f"2,000 rounds plotted, the median of {len(runs)} specs",
        statistics.median(runs.values()),
        2,
    )
    over_target = [name for name in slowest if runs[name] > 2]
    for name in over_target or [slowest[0]]:
        yield f"2,000 rounds of {name}", runs[name], 2


async def visitor(link: str, settings: Settings, start: float) -> float:
    """Open the page as a browser would, click Run at `start`, and time the plot or the message."""
    async with aiohttp.ClientSession() as session, session.get(link) as response:
        client = re.findall(r"client_id\W+([\w-]{36})", await response.text())[0]
    socket = socketio.AsyncClient()
    run = {}
    answered = asyncio.Event()

    @socket.on("run_javascript")
    async def give_the_link(message: dict) -> None:
        answer = {"client_id": client, "result": settings.to_link()}
        await socket.emit("javascript_response", answer | {"request_id": message.get("request_id")})

    @socket.on("update")
    def look(elements: dict) -> None:
        for number, element in elements.items():
            if isinstance(element, dict) and element.get("props", {}).get("id") == "run":
                run.update(id=int(number), listener_id=element["events"][0]["listener_id"])
            if isinstance(element, dict) and {"nicegui-echart", "error"} & {
                *element.get("class", ())
            }:
                answered.set()

    names = {"client_id": client, "tab_id": client, "document_id": client, "next_message_id": 0}
    query = urlencode(names | {"implicit_handshake": "true"})
    await socket.connect(
        f"{link}?{query}", socketio_path="/_nicegui_ws/socket.io", transports=["websocket"]
    )
    await answered.wait()
    await asyncio.sleep(start - time.monotonic())
    answered.clear()
    began = time.monotonic()
    await socket.emit("event", run | {"client_id": client, "args": []})
    await answered.wait()
    await socket.disconnect()
    return time.monotonic() - began


def crowd(_, link: str) -> Figures:
    """All click within some seconds, while the first plays a spec that passes the time limit."""

    def settings(name: str, rounds: int) -> Settings:
        return Settings(text=catalogue()[name].read_text("utf-8"), rounds=rounds)

    async def everyone() -> list[float]:
        start = time.monotonic() + SECONDS_TO_OPEN
        delays = np.random.default_rng(0).uniform(0, SECONDS_OF_CLICKS, VISITORS - 1)
        others = (visitor(link, settings("calibration", 2000), start + delay) for delay in delays)
        runaway = visitor(link, settings("regression", MOST_ROUNDS), start)
        return await asyncio.wait_for(asyncio.gather(runaway, *others), 150)

    runaway, *others = asyncio.run(everyone())
    assert runaway >= SECONDS_TO_PLAY
    yield f"{VISITORS} visitors: the others' median wait", statistics.median(others), 5


if __name__ == "__main__":
    with playground() as address, chromium() as browser:
        parts = [part for part in (alone, crowd) if part.__name__ in sys.argv or not sys.argv[1:]]
        sys.exit(bool(print_targets(x for part in parts for x in part(browser, address))))
