"""A spec as a whole: its game, its coordinates, how it is solved, and what that guarantees."""

from __future__ import annotations

from omm_dsl.analysis.check import analyse, check
from omm_dsl.base.options import Options
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.backends.chain import BackendChain
from omm_dsl.engine.backends.players import Players
from omm_dsl.engine.responses.search import SLOTS, game_of_points
from omm_dsl.engine.rules.choice import make_rule
from omm_dsl.present.explain import method, problem, statements
from omm_dsl.present.explain.document import Paragraph, Section


def overview(compiled: Compiled, options: Options, rounds: int) -> list[Section]:
    form = compiled.form
    # A real rule and real backends, so that what `run` would refuse is refused here too.
    rule = make_rule(form, options)
    players = game_of_points(form, SLOTS[0]) if form.actions.by_points else Players(form)
    backends = BackendChain(options.backend, players)
    if isinstance(options.rule, str):
        guarantee = method.guarantee(check(analyse(form, {}), rule, rounds))
    else:
        guarantee = Section("The guarantee", [Paragraph("None is proved for a rule in Python.")])
    return [
        statements.game(compiled),
        statements.coordinates(compiled),
        method.normal_form(form),
        method.surrogate_game(rule),
        *([method.responses(compiled)] if form.actions.by_points else []),
        problem.cvxpy_problem(players),
        method.backend(backends, players, asked=options.backend != "auto"),
        guarantee,
    ]
