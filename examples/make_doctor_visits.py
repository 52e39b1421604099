"""Derive doctor_visits.csv from the RAND Health Insurance Experiment. Needs statsmodels.

The table is `statsmodels.datasets.randhie`, which is in the public domain. README.md has the
credit and says what each column means.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

INSURANCE_TERMS = ["lncoins", "idp", "lpi", "fmde"]


def doctor_visits() -> pd.DataFrame:
    people = sm.datasets.randhie.load_pandas().data
    saw_doctor = (people.mdvis > 0).astype(int)
    # The base model knows the insurance plan and nothing about health. It is fitted to the very
    # rows that it forecasts, which can only flatter it.
    model = sm.Logit(saw_doctor, sm.add_constant(people[INSURANCE_TERMS])).fit(disp=False)
    rated = [people.hlthp == 1, people.hlthf == 1, people.hlthg == 1]
    table = pd.DataFrame(
        {
            "health": np.select(rated, ["poor", "fair", "good"], "excellent"),
            "diseases": people.disea.round(1),
            "limited": (people.physlm == 1).astype(int),
            "model": model.predict().round(3),
            "saw_doctor": saw_doctor,
        }
    )
    # The source has each person's years side by side, which a drifting estimate would exploit.
    return table.iloc[np.argsort(np.random.default_rng(0).random(len(table)))]


if __name__ == "__main__":
    path = Path(__file__).with_name("doctor_visits.csv")
    doctor_visits().to_csv(path, index=False, lineterminator="\n")
