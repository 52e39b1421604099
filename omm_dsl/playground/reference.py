"""A short reference of the language, for those who have only the page."""

from __future__ import annotations

from typing import NamedTuple

from nicegui import ui

from omm_dsl.playground import parts


class StatementHelp(NamedTuple):
    """A statement's `meaning`, and an `example` that may use names from the earlier examples."""

    meaning: str
    example: str


OPENING = (
    "In each round the context is shown, the learner draws an action, and the outcome is revealed. "
    "A spec needs an action, and a `require`, a `loss` or an objective. A name in brackets after a "
    "statement's own is an index, which makes one for each member of a set. # starts a comment, "
    "and a line of ## above a statement is its caption."
)
STATEMENTS = [
    StatementHelp(
        "A constant. One that is a number gets a field under the editor.", "param steps = 10"
    ),
    StatementHelp(
        'A finite set, such as a grid, 1..5 or {"north", "south"}.', "set P = grid(0, 1, steps)"
    ),
    StatementHelp(
        "What is known before the learner acts. A domain is a set, an interval such as [0, 1], "
        "bool, real, text or date.",
        "context age: [0, 100]",
    ),
    StatementHelp("What the learner picks, from a set, an interval or a simplex.", "action p: P"),
    StatementHelp(
        "What the adversary picks, knowing the lottery but not the draw. With `seen when` and a "
        "condition, only some actions reveal it.",
        "outcome y: {0, 1}",
    ),
    StatementHelp(
        "A value that comes after the action, from which an outcome can be computed.",
        "observe price: real\noutcome dear: bool = price > 5",
    ),
    StatementHelp(
        "Groups of rounds, which may overlap. With `each` and a context, every value is a group.",
        "groups G = {everyone: true, young: age < 40}",
    ),
    StatementHelp("A name for an expression.", "let error = (p - y)^2"),
    StatementHelp(
        "A prediction that is learnt online, and then read like a context.",
        "estimate chance = mean(y) given G, age",
    ),
    StatementHelp(
        "A comparison of means, by <=, >= or ==, that must hold in the long run over the rounds in "
        "which its `when` holds. `within` is its tolerance.",
        "require calibrated[g in G, v in P] when p == v: mean(y) == mean(p) within 0.05",
    ),
    StatementHelp(
        "A coordinate of the loss. The learner keeps the largest total low.",
        "loss regret[v in P]: error - (v - y)^2",
    ),
    StatementHelp(
        "An objective to make small, while the requirements are kept.", "minimize mean(error)"
    ),
    StatementHelp(
        "An objective to make large, while the requirements are kept.", "maximize mean(p)"
    ),
    StatementHelp(
        "Of the strategies that keep the guarantee, play the one for which this is least.",
        "prefer (p - chance)^2",
    ),
    StatementHelp(
        "What you would play if the adversary announced its lottery first. The actions are then "
        "never listed.",
        "respond p = floor(mean(y) * steps + 0.5) / steps",
    ),
    StatementHelp("An average that is only reported.", "track brier[g in G]: error"),
    StatementHelp("A column that is written out beside the action.", "emit percent = 100 * p"),
]


def show_reference() -> None:
    with ui.expansion("The language in short").props("dense id=reference").classes("w-full"):
        parts.paragraph(OPENING)
        for entry in STATEMENTS:
            with ui.element():
                ui.label(entry.example).classes("code")
                parts.paragraph(entry.meaning).classes("hint")
