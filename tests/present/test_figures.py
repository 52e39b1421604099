import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import omm_dsl as omm

SHARES = """
action x: simplex(1..3)
outcome y: simplex(1..3)
loss short[k in 1..3]: y[k] - x[k]
"""


def panel(figure, title=""):
    (match,) = (axes for axes in figure.axes if axes.get_title("left") == title)
    return match


def dots(axes, markers="oX"):
    return dict(xy for n in axes.lines if n.get_marker() in markers for xy in n.get_xydata())


def boxes(axes):
    """Each band's centre along the horizontal axis, with its lower and upper edge."""
    extents = (path.get_extents() for band in axes.collections for path in band.get_paths())
    return {round((box.x0 + box.x1) / 2, 9): (box.y0, box.y1) for box in extents}


def curve(figure, name):
    (match,) = (line for line in figure.axes[0].lines if line.get_label() == name)
    return match.get_data()


@pytest.fixture(scope="module")
def plots(forecasts):
    return forecasts.plot()


def test_calibration_is_a_reliability_plot_for_each_group(plots, forecasts, sales):
    p = forecasts.actions["p"].to_numpy()
    north = sales["shop"] == "north"
    rates = {v: sales["y"][north & (p == v)].mean() for v in set(p[north])}
    assert dots(panel(plots["calibrated"], "shop=north")) == pytest.approx(rates)
    assert len(plots["calibrated"].axes) == 4


def test_the_band_is_the_bound_around_the_diagonal(plots, forecasts):
    axes = panel(plots["calibrated"], "everyone")
    entries = [e for e in forecasts.certificate.results if e.index["g"] == "everyone"]
    assert len(boxes(axes)) == len(entries) > 2
    for entry in entries:
        v = entry.index["v"]
        edges = np.clip([v - entry.bound, v + entry.bound], *axes.get_ylim())
        assert boxes(axes)[v] == pytest.approx(edges)


def test_a_vacuous_band_does_not_set_the_scale(forecaster, sales):
    result = forecaster.run({name: column[:20] for name, column in sales.items()})
    assert min(entry.bound for entry in result.certificate.results) > 1
    low, high = result.plot()["calibrated"].axes[0].get_ylim()
    assert -0.1 < low < high < 1.1


def test_intervals_show_coverage_by_group():
    spec = omm.loads("""
        param level = 0.8
        context late: bool
        action q: grid(0, 1, 50)
        outcome score: smooth(0, 1, 3)
        groups G = {early: not late, after: late}
        require covered[g in G]: mean(score <= q) == level within 0.03
    """)
    late = np.arange(600) % 3 == 0
    score = np.random.default_rng(1).random(600)
    result = spec.run({"late": late, "score": score})
    covered = score <= result.actions["q"].to_numpy()
    axes = panel(result.plot()["covered"])
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert {names[int(row)]: x for x, row in dots(axes).items()} == pytest.approx(
        {"early": covered[~late].mean(), "after": covered[late].mean()}
    )


@pytest.mark.parametrize(
    ("relation", "open_side"),
    [
        ("mean(p) >= k", 1),
        ("mean(p) <= 0.6", 0),
        ("0.2 <= mean(p)", 1),
        ("mean(p) >= mean(k * y)", 1),
    ],
)
def test_an_inequality_has_a_band_on_one_side(relation, open_side):
    spec = omm.loads(
        f"action p: [0, 1]\noutcome y: [0, 1]\nrequire r[k in {{0.1, 0.3}}]: {relation}"
    )
    plots = spec.audit({"p": np.full(900, 0.5), "y": np.ones(900)}).plot()
    assert list(plots) == ["r", "all verdicts", "rolling view"]
    axes = panel(plots["r"])
    assert dots(axes) == pytest.approx({0.1: 0.5, 0.3: 0.5})
    assert {box[open_side] for box in boxes(axes).values()} == {axes.get_ylim()[open_side]}


def test_a_broken_bound_is_a_cross_outside_its_band(forecaster, sales):
    axes = panel(forecaster.audit(sales | {"p": np.zeros(3000)}).plot()["calibrated"], "shop=north")
    assert dots(axes, "X") == pytest.approx({0: sales["y"][sales["shop"] == "north"].mean()})
    assert dots(axes, "X")[0] > boxes(axes)[0][1]


def test_losses_are_drawn_between_the_two_values():
    result = omm.loads(SHARES).simulate(200, "random")
    plots = result.plot()
    rows = result.transcript
    totals = np.cumsum([rows[f"y_{k}"] - rows[f"x_{k}"] for k in (1, 2, 3)], axis=1)
    rounds, heights = curve(plots["averages over time"], "largest average")
    assert (rounds[0], rounds[-1]) == (1, 200)
    assert heights == pytest.approx([totals[:, t - 1].max() / t for t in rounds])
    assert curve(plots["averages over time"], "AMF value")[1][0] == pytest.approx(0, abs=1e-5)
    assert curve(plots["averages over time"], "LMF value")[1][0] == pytest.approx(2 / 3, abs=1e-5)


def test_the_histories_end_at_the_certificate(plots, forecasts):
    certificate = forecasts.certificate
    worst = certificate.results[0]
    excess = (abs(worst.mean) - 0.125) * worst.rounds / 3000
    assert curve(plots["worst over time"], "worst coordinate")[1][-1] == pytest.approx(excess)
    assert curve(plots["potential over time"], "potential")[1][-1] == certificate.log_potential
    assert curve(plots["potential over time"], "ceiling")[1][-1] == pytest.approx(np.log(30))


def test_a_notebook_shows_figures_whose_names_look_like_formulas(plots):
    assert panel(plots["calibrated"], r"shop=$\nonsense{$")
    assert "image/png" in DisplayFormatter().format(plots["calibrated"])[0]
    assert DisplayFormatter().format(plots)[0]["text/html"].count("<img") == len(plots) == 6
