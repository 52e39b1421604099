"""`omm explain`: the game of a spec, single rounds, and LaTeX."""

import math
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import omm_dsl as omm

EXAMPLES = Path(__file__).parents[2] / "examples"
CALIBRATION = """
param r = 2
context wet: bool
action p: grid(0, 1, r)
outcome y: {0, 1}
groups G = {always: true, damp: wet}
require fair[g in G, v in grid(0, 1, r)] when p == v: mean(y) == mean(p) within 0.5 / r
"""
DOORS = "action x: simplex(1..2)\noutcome y: simplex(1..2)\nloss gap[i in 1..2]: y[i] - x[i]\n"
CURVED = """
context z: [0, 1]
action w: [-1, 1]
outcome y: [0, 1]
loss miss: (w * z - 0.5)^2 + w * y
"""
AWKWARD = r"""
set Names = {"\\input{x} 100% $a_b^c$ & #1 ~", "[*]", "\u001b[2J"}
context the_name: Names
action my_pick: Names
outcome y_1: {0, 1}
groups G = {each the_name}
loss a_b[g in G, n in Names] when my_pick == n: (y_1 if n == "[*]" else 1 - y_1)^2 - 1e-9
"""


@pytest.fixture
def explain(omm_cli):
    def run(spec, *options, rows=None, status=0):
        Path("spec.omm").write_text(spec)
        if rows:
            Path("rows.csv").write_text(rows)
            options = ("--data", "rows.csv", *options)
        result = omm_cli("explain", "spec.omm", *options)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return run


def on_one_line(text):
    return " ".join(text.split())


def numbers_beside(label, text):
    """The numbers on each line that starts with the label."""
    rows = re.findall(rf"(?m)^  {re.escape(label)} +(.*)", text)
    return [[float(cell.rstrip("%")) for cell in row.split()] for row in rows]


def test_coordinates_and_normal_form(explain):
    text = on_one_line(explain(CALIBRATION, "--set", "r=3"))
    assert "fair[g, v] = 1[t in g and p == v] * (±(y - p) - 0.5 / r)" in text
    assert f"d = {2 * 4 * 2}," in text
    assert "phi = (1, 1[p == 0], 1[p == 0.333333], 1[p == 0.666667], 1[p == 1])" in text
    assert "psi = (1, y)" in text
    assert "The backend is kernel" in text
    assert "at most two actions" in text


def test_each_inequality_becomes_a_loss_that_must_be_small(explain):
    text = explain(
        "action a: {0, 1}\noutcome y: [0, 1]\n"
        "require band: 0.2 <= mean(a) <= 0.8\nrequire above: mean(a) >= mean(y) - 0.3 within 0.1\n"
    )
    losses = re.findall(r"(?m)^  (?:band|above) = (.*)", text)
    assert losses == ["0.2 - a", "a - 0.8", "y - 0.3 - a - 0.1"]


def test_features_of_a_piecewise_outcome(explain):
    text = explain("action a: {0, 1}\noutcome y: smooth(0, 1, 2)\nloss l: a * (y <= 0.25)\n")
    assert "psi = (1, 1[y <= 0.25])" in text
    text = explain("action a: {0, 1}\noutcome y: [0, 1]\nloss l: a * y^2 - y\n")
    assert "psi = (1, y^2, y)" in text or "psi = (1, y, y^2)" in text


def test_a_curved_action_goes_to_cvxpy(explain):
    text = explain(CURVED)
    assert "The backend is clarabel" in text
    assert "'kernel' declines" in on_one_line(text)
    assert "minimise    max(c1 * w + c2 * w^2 + c3, c4 * w + c5 * w^2 + c6)" in text
    # cvxpy's serial numbers would differ the second time.
    assert explain(CURVED) == text


def test_a_backend_that_was_asked_for(explain):
    assert "The backend is scs, as asked." in explain(DOORS, "--backend", "scs")
    assert "cannot take this spec" in explain(CURVED, "--backend", "kernel", status=2)


def test_the_fixed_rule_has_the_textbook_slack(explain):
    text = explain(DOORS, "--rule", "fixed", "--rounds", 400, "--delta", 0.01)
    assert "The AMF value is 0.0000, and the LMF value is 0.5000." in text
    assert "After 400 rounds, with probability 99%" in on_one_line(text)
    assert text.split()[-1] == f"{4 * math.sqrt(math.log(2) / 400):.4f}"


def test_a_conflict_promises_nothing(explain):
    assert "nothing is guaranteed" in on_one_line(
        explain(CALIBRATION + "require low: mean(p) <= 0.1\n")
    )


def test_a_round_agrees_with_exponential_weights_by_hand(explain):
    thief = np.array([[1, 0], [1, 0], [0.75, 0.25], [0, 1], [1, 0]])
    rows = "y_1,y_2\n" + "".join(f"{a},{b}\n" for a, b in thief)
    text = explain(DOORS, "--round", 4, "--rule", "fixed", rows=rows)

    guard = omm.loads(DOORS).run("rows.csv", rule="fixed").actions.to_numpy()
    weights = np.exp(math.sqrt(math.log(2) / (4 * 5)) * np.cumsum(thief - guard, axis=0))
    before, after = weights[2:4] / weights[2].sum()
    for i in range(2):
        share, change = numbers_beside(f"gap[{i + 1}]", text)
        assert share + change[:2] == pytest.approx([before[i], before[i], after[i]], abs=6e-5)
        assert numbers_beside(f"x[{i + 1}]", text) == [pytest.approx(before - before[i], abs=6e-5)]
    assert "The game's value is 0.0000." in text
    assert "The outcome is y_1 = 0, y_2 = 1." in on_one_line(text)


@pytest.mark.parametrize("backend", ["kernel", "clarabel"])
def test_a_round_is_the_one_that_run_plays(explain, backend):
    cells = np.random.default_rng(0).integers(0, 2, (40, 2))
    rows = "wet,y\n" + "".join(f"{wet},{y}\n" for wet, y in cells)
    text = explain(CALIBRATION, "--round", 31, "--seed", 5, "--backend", backend, rows=rows)

    spec = omm.loads(CALIBRATION)
    wet = bool(cells[30, 0])
    played = spec.run("rows.csv", seed=5, backend=backend).actions["p"][30]
    assert f"The draw is p = {played:g}." in on_one_line(text)
    assert f"Open coordinates: {12 if wet else 6} of 12." in text
    payoffs = np.array([numbers_beside(f"p == {p}", text)[0] for p in (0, 0.5, 1)])
    chance = np.linspace(0, 1, 10_001)
    value, amf = re.search(r"value is (\S+)\. The AMF .*? is (\S+)\.", on_one_line(text)).groups()
    assert float(value) == pytest.approx((payoffs @ [1 - chance, chance]).min(0).max(), abs=2e-4)
    assert float(amf) == pytest.approx(spec.check({"wet": wet}).amf.upper, abs=6e-5)


def test_a_round_of_a_curved_game(explain):
    text = on_one_line(explain(CURVED, "--round", 1, rows="z,y\n1,0\n"))
    # The least of (w - 1/2)^2 + max(w, 0) is 1/4, at w = 0.
    assert "The game's value is 0.2500." in text


def test_a_round_in_a_later_chunk(explain):
    rows = "wet,y\n" + "0,0\n" * 8999 + "1,1\n" + "0,0\n" * 10
    text = on_one_line(explain(CALIBRATION, "--round", 9000, rows=rows))
    assert "Round 9,000" in text
    assert "wet = true" in text
    assert "The outcome is y = 1." in text


def test_a_round_with_nothing_open(explain):
    spec = "context on: bool\naction a: {0, 1}\noutcome y: {0, 1}\nloss l when on: a * y\n"
    assert "Open coordinates: 0 of 1." in explain(spec, "--round", 1, rows="on,y\n0,1\n")


@pytest.mark.parametrize(
    ("number", "message"),
    [(4, "no round 4, as the data have 3 rows"), (3, "round 3 has no outcome yet"), (0, "--round")],
)
def test_a_round_out_of_range(explain, number, message):
    assert message in explain(
        CALIBRATION, "--round", number, rows="wet,y\n0,1\n1,0\n1,\n", status=2
    )


def test_data_needs_a_round(explain):
    assert "which --round" in explain(DOORS, rows="y_1,y_2\n0,1\n", status=2)


def test_a_round_of_a_simulation_is_that_of_simulate(explain):
    row = omm.loads(DOORS).simulate(7).transcript.iloc[-1]
    text = " ".join(explain(DOORS, "--round", 7).split())
    assert f"The outcome is y_1 = {row.y_1:g}, y_2 = {row.y_2:g}." in text


def test_latex_formulas(explain):
    text = explain(CALIBRATION, "--latex")
    assert r"\text{fair}_{g, v} = \mathbf{1}[t \in g \land p = v]" in text
    assert r"\pm \left(y - p\right) - 0.5 / r" in text


def awkward_pages(explain, *options):
    rows = "the_name,y_1\n[*],1\n"
    return explain(AWKWARD, *options) + explain(AWKWARD, "--round", 1, *options, rows=rows)


def test_names_stay_text(explain):
    assert "\x1b" not in awkward_pages(explain)
    latex = awkward_pages(explain, "--latex")
    assert r"input\{x\} 100\% \$a\_b\textasciicircum{}c\$ \& \#1" in latex
    assert r"\input" not in latex
    assert "\x1b" not in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(explain):
    specs = [CURVED, CALIBRATION, (EXAMPLES / "intervals.omm").read_text()]
    body = awkward_pages(explain, "--latex") + "".join(explain(spec, "--latex") for spec in specs)
    preamble = r"\documentclass{article}\usepackage{amsmath}\begin{document}"
    Path("page.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}\n", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
