"""Hand-written specs on real data, beside their targets: python benchmarks/acceptance.py FOLDER

The project may not ship these files. FOLDER has `specs/NAME.omm` and `data/NAME.csv`. Every
figure is worked out from the actions that were played, and not from the certificate.
"""

import sys
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import calibration_error, print_targets

import omm_dsl as omm

Figures = Iterator[tuple[str, float, float]]
# The specs that are not feasible. One without requirements has no verdict.
VERDICTS = {"conflict": "infeasible", "calibration": None, "no_minimax": None, "regression": None}


def played(folder: Path, name: str, data: str, added: str = "", **options: str) -> pd.DataFrame:
    """The table with the actions of a spec, to which some text may be `added`."""
    spec = omm.loads((folder / "specs" / f"{name}.omm").read_text() + added)
    path = folder / "data" / f"{data}.csv"
    result = spec.run(path, **options)
    assert result.certificate.holds
    assert result.certificate.guaranteed
    return pd.read_csv(path).join(result.actions)


def each(column: pd.Series) -> list[pd.Series]:
    return [column == value for value in column.unique()]


def worst_calibration(p: pd.Series, y: pd.Series, groups: Iterable[pd.Series]) -> float:
    members = np.column_stack([np.ones(len(p), bool), *groups])
    return calibration_error(p.to_numpy(), y.to_numpy(), members)


def rain(folder: Path) -> Figures:
    for backend in ["auto", *filter(find_spec, ["ecos", "scs"])]:
        rows = played(folder, "rain", "rain_airports", backend=backend)
        groups = *each(rows.airport), *each(pd.to_datetime(rows.date).dt.month % 12 // 3)
        error = worst_calibration(rows.p, rows.rain, groups)
        yield f"rain on {backend}: Brier score", ((rows.p - rows.rain) ** 2).mean(), 0.1115
        yield f"rain on {backend}: worst group's calibration error", error, 0.06
    rows = played(folder, "calibeating", "rain_airports")
    yield "calibeating: Brier score", ((rows.p - rows.rain) ** 2).mean(), 0.121


def income(folder: Path) -> Figures:
    def error(rows: pd.DataFrame) -> float:
        states = "Married-civ-spouse", "Never-married", "Divorced"
        groups = [*each(rows.sex), *each(rows.race), rows.age < 30, rows.age >= 60]
        groups += [rows.marital_status == state for state in states]
        return worst_calibration(rows.p, rows.rich, groups)

    rows = played(folder, "income", "adult_scored")
    yield "income: Brier score", ((rows.p - rows.rich) ** 2).mean(), 0.131
    yield "income: worst group's calibration error", error(rows), 0.085
    near = played(folder, "income", "adult_scored", "prefer (p - model)^2\n")
    yield "income, near the model: worst group's calibration error", error(near), 0.11


def football(folder: Path) -> Figures:
    rows = played(folder, "football", "nfl_elo")
    moved = abs(rows.p - rows.elo_prob1) > 0.025 + 1e-12
    yield "football: share of a good model's forecasts that are moved", moved.mean(), 0.01


def bikes(folder: Path) -> Figures:
    rows = played(folder, "bikes", "bike_scored")
    covered = rows.cnt.between(rows.lower, rows.upper)
    hours = rows.hr < 6, rows.hr.isin([7, 8, 17, 18])
    groups = *hours, *each(rows.workingday), rows.weathersit >= 3
    yield "bikes: gap in coverage", abs(covered.mean() - 0.9), 0.01
    yield "bikes: worst group's gap", max(abs(covered[g].mean() - 0.9) for g in groups), 0.05
    yield "bikes: median radius", (rows.upper - rows.forecast).median(), 80


def verdicts(folder: Path) -> Figures:
    wrong = 0
    for path in [*folder.glob("specs/*.omm"), *folder.glob("specs/wanted/*.omm")]:
        spec = omm.load(path)
        expected = VERDICTS.get(path.stem, "feasible")
        certificate = spec.simulate(300, "worst").certificate
        is_kept = expected != "feasible" or (certificate.holds and certificate.guaranteed)
        if spec.check().verdict != expected or not is_kept or omm.loads(spec.to_omm()) != spec:
            print(f"{path} does not behave as expected", file=sys.stderr)
            wrong += 1
    yield "Specs with a wrong verdict, a broken bound or a changed printout", wrong, 0


def known_values(folder: Path) -> Figures:
    for name, amf, lmf in (("blackwell", -0.05, 0.45), ("no_minimax", 0, 0.75)):
        result = omm.load(folder / "specs" / f"{name}.omm").check()
        ends = np.array([result.amf.lower, result.amf.upper, result.lmf.lower, result.lmf.upper])
        yield f"{name}: error in the game's values", abs(ends - [amf, amf, lmf, lmf]).max(), 1e-6
    spec = omm.load(folder / "specs" / "regression.omm")
    errors = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        z = random.uniform(-0.3, 0.3, 3)
        rivals = random.uniform(-1, 1, 2)
        names = "z_1", "z_2", "z_3", "rival_old", "rival_new", "weekend"
        amf = spec.check(dict(zip(names, [*z, *rivals, seed % 2], strict=True))).amf
        reach = 2 * np.linalg.norm(z)
        most = abs(rivals).max()
        value = (1 - reach) ** 2 - (1 - most) ** 2 if most > reach else 0
        errors += abs(amf.lower - value), abs(amf.upper - value)
    yield "regression: error beside the closed form", max(errors), 1e-4


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    parts = football, bikes, income, known_values, verdicts, rain
    sys.exit(bool(print_targets(figure for part in parts for figure in part(Path(sys.argv[1])))))
