"""Importing this module loads all that the jobs need, by running some on a tiny spec.

Workers are forked from a process that has imported it, so they start warm.
"""

import warnings

from omm_dsl.api.warming import EXERCISES, FORECAST
from omm_dsl.playground import jobs
from omm_dsl.playground.settings import Settings

with warnings.catch_warnings(action="ignore"):
    for exercise in EXERCISES:
        exercise()
    jobs.diagnose(FORECAST)
    inputs = Settings(text=FORECAST, rounds=2).run_inputs()
    jobs.watch(inputs)
    jobs.report_file(inputs)
