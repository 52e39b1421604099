"""Explains a spec as a whole: its game, its coordinates, how it is solved, and what is guaranteed.

This is the output of `omm explain` when no round is asked for. Each section has a function.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any

from omm_dsl.analysis.check import Check, analyse, check
from omm_dsl.base import limits
from omm_dsl.base.display import counted, listed, number
from omm_dsl.base.options import Options
from omm_dsl.compiler.elements import Role
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.lowering.form import Form, Subgame
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.backends.chain import AUTOMATIC, BackendChain
from omm_dsl.engine.backends.compiled import KernelBackend
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.engine.responses.search import SLOTS, game_of_points
from omm_dsl.engine.rules.anytime import Anytime
from omm_dsl.engine.rules.choice import make_rule
from omm_dsl.engine.rules.custom import PythonRule
from omm_dsl.engine.rules.fixed import Fixed
from omm_dsl.engine.rules.rule import WeightRule
from omm_dsl.language import tree
from omm_dsl.language.printer import show_statement
from omm_dsl.language.tree import Level, chain, rewrite
from omm_dsl.language.words import TYPES
from omm_dsl.present import notation
from omm_dsl.present.document import Element, Inline, Listing, Math, Paragraph, Section, Tabular
from omm_dsl.present.explain_cvxpy import cvxpy_section
from omm_dsl.present.notation import MATRIX, between, formula, quantity, ranging

MOST_LINES_OF_A_DEFINITION = 12
ZERO = tree.Number(Fraction(0))
# A longer vector is shown by its first three entries and its last.
MOST_VECTOR_ENTRIES = 5
MOST_SUBGAMES = 12
MOST_PREDICTIONS = 12


def overview(compiled: Compiled, options: Options, rounds: int) -> list[Section]:
    """Return the sections that explain a spec. The guarantee is stated for so many `rounds`."""
    form = compiled.form
    # A real rule and real backends, so that what `run` would refuse is refused here too.
    rule = make_rule(form, options)
    first = form.subgames[0]
    sets = game_of_points(first, SLOTS[0]) if form.responses else StrategySets(first)
    backends = BackendChain(options.backend, sets)
    guarantee: list[Element]
    if not form.statements:
        guarantee = [Paragraph("There is no requirement, and so none.")]
    elif rule.is_proved:
        guarantee = _guarantee(check(analyse(form, {}), rule, rounds))
    else:
        guarantee = [Paragraph("None is proved for this weight rule.")]

    sections = [_game_section(compiled)]
    if form.objective:
        sections.append(_objective_section(compiled))
    if form.statements:
        sections.append(_coordinates_section(compiled))
    if len(form.subgames) > 1:
        sections.append(_subgames_section(form))
    sections.append(_normal_form_section(first))
    sections.append(_surrogate_game_section(rule))
    if form.responses:
        sections.append(_responses_section(compiled))
    sections.append(cvxpy_section(form, sets))
    sections.append(_backend_section(backends, sets, was_asked=options.backend != "auto"))
    sections.append(Section("The guarantee", guarantee))
    return sections


def _game_section(compiled: Compiled) -> Section:
    statements = compiled.program.statements
    steps = _steps_of_a_round(compiled)
    blocks: list[Element] = [Paragraph(f"{n}. ", *step) for n, step in enumerate(steps, 1)]
    definitions = []
    for statement in statements:
        if isinstance(statement, tree.Prefer) and not compiled.form.objective:
            opening = "Among the strategies that keep the guarantee, it plays the least expected "
            blocks.append(Paragraph(opening, quantity(statement.value), "."))
        elif isinstance(statement, tree.Param | tree.Set | tree.Groups | tree.Let):
            definitions += _definition(statement)
    if definitions:
        blocks += [Paragraph("The names stand for:"), Listing(definitions)]
    return Section("The game in each round", blocks)


def _steps_of_a_round(compiled: Compiled) -> list[list[Inline]]:
    """Return the pieces of a paragraph for each step: context, estimates, action, outcome, loss."""
    statements = compiled.program.statements
    form = compiled.form

    def declared(role: str) -> list[Inline]:
        chosen = (s for s in statements if isinstance(s, tree.Declaration) and s.role == role)
        return _separated(map(_declaration, chosen), "; ")

    steps = []
    if context := declared("context"):
        steps.append(["The learner sees the context: ", *context, "."])
    steps += [_estimate_step(s) for s in statements if isinstance(s, tree.Estimate)]
    steps.append(["The learner picks ", *declared("action"), f". {_how_it_plays(form)}"])
    if outcome := declared("outcome"):
        knowing = "the lottery but not the draw" if form.is_randomised else "that move"
        steps.append([f"The adversary, who knows {knowing}, picks ", *outcome, "."])
    if Role.LOSS in form.roles:
        aim = "down to the AMF value: what it could secure if the adversary moved first"
    else:
        aim = "at most 0, which meets the requirements"
    steps.append([f"Each coordinate takes its loss. The learner keeps every average {aim}."])
    return steps


def _estimate_step(estimate: tree.Estimate) -> list[Inline]:
    pieces: list[Inline] = [
        "From earlier outcomes the learner estimates ",
        formula(_indexed_name(estimate)),
        ", the ",
        formula(estimate.value),
    ]
    if estimate.inputs:
        pieces += [" given ", *_separated(([formula(each)] for each in estimate.inputs), ", ")]
    return [*pieces, ". The guarantee holds however wrong that is."]


def _how_it_plays(form: Form) -> str:
    actions = form.subgames[0].actions
    if len(form.subgames) > 1:
        return f"They make {len(form.subgames)} subgames, each with a strategy of its own."
    if actions.finite_count:
        return (
            f"It plays a lottery over {counted(actions.finite_count, 'value')}, and one is drawn."
        )
    if actions.has_responses:
        return "It plays a lottery over a few points, which its responses find."
    return "Nothing is drawn."


def _separated(items: Iterable[Iterable[Inline]], separator: str) -> list[Inline]:
    """Return the pieces of all the items in one list, with the `separator` between items."""
    pieces: list[Inline] = []
    for item in items:
        if pieces:
            pieces.append(separator)
        pieces += item
    return pieces


def _objective_section(compiled: Compiled) -> Section:
    form = compiled.form
    objective = next(s for s in compiled.program.statements if isinstance(s, tree.Prefer))
    if objective.name == "minimize":
        best = "least predicted objective plus"
    else:
        best = "most predicted objective less"
    method = (
        f". Each coordinate has a price, which rises with its losses. The favourite has the {best} "
        "priced losses, and is played while it is safe. Nothing is promised of the objective."
    )
    aim = Paragraph(f"The aim is to {objective.name} ", formula(objective.value), method)
    blocks: list[Element] = [aim]
    if form.objective_atoms:
        sentence = (
            "In each round it is replaced by a linear function. A logarithm or a power has its "
            "slope at the running mean, and a norm, abs, max or min has a point that moves by "
            "projected gradient ascent."
        )
        blocks.append(Paragraph(sentence))
    for name, estimate in list(form.predictions.items())[:MOST_PREDICTIONS]:
        given = [variable.name for variable in nodes.variables(*estimate.inputs)]
        if estimate.groups:
            given.append("every group")
        if estimate.statement:
            source = f"the estimate {estimate.variable.name}"
        elif given:
            source = f"an estimate made for it, given {listed(given)}"
        else:
            source = "an estimate made for it"
        blocks.append(Paragraph(f"The outcome {name} is predicted by {source}."))
    if form.explored_estimates:
        sentence = (
            "To explore, the favourite is a lottery over the best actions of posterior samples."
        )
        blocks.append(Paragraph(sentence))
    return Section("The objective", blocks)


def _definition(statement: tree.Statement) -> list[str]:
    """Return the lines of a definition, with the middle of a long one left out."""
    lines = show_statement(statement).split("\n")
    if len(lines) > MOST_LINES_OF_A_DEFINITION:
        lines[MOST_LINES_OF_A_DEFINITION - 2 : -1] = ["    ..."]
    return lines


def _indexed_name(statement: tree.Declaration | tree.Average | tree.Estimate) -> tree.Expr:
    """Return a statement's name with its indices, such as `calibrated[g, v]`."""
    indices = tuple(tree.Name(index.name) for index in statement.indices)
    return tree.Subscript(statement.name, indices) if indices else tree.Name(statement.name)


def _declaration(declaration: tree.Declaration) -> Iterator[Inline]:
    """Yield the pieces of a phrase such as "y in [0, 1], seen when grant"."""
    subject = _indexed_name(declaration)
    domain = declaration.domain
    if isinstance(domain, tree.Name) and domain.name in TYPES:
        yield from (formula(subject), f" ({domain.name})")
    else:
        yield formula(tree.Comparison((subject, domain), ("in",)))
    if declaration.indices:
        yield from (" for ", ranging(declaration.indices))
    if declaration.seen:
        yield from (", seen when ", formula(declaration.seen))
    if declaration.where:
        yield from (" with ", formula(declaration.where))


def _coordinates_section(compiled: Compiled) -> Section:
    statements = compiled.program.statements
    layout = compiled.form.layout
    group_sets = {s.name for s in statements if isinstance(s, tree.Groups)}
    written = {s.name: s for s in statements if isinstance(s, tree.Average)}
    blocks: list[Element] = []
    for checked, size in layout.sizes.items():
        statement = written[checked.name]
        heading: list[Inline] = [f"'{statement.name}' makes {counted(size, 'coordinate')}"]
        if statement.indices:
            heading += [", for ", ranging(statement.indices)]
        value = statement.value
        has_equality = isinstance(value, tree.Comparison) and "==" in value.operators
        if has_equality and statement.keyword == "require":
            heading.append(", with either sign")
        blocks.append(Paragraph(*heading, ":"))
        if any(instance.atoms for instance in checked.instances):
            blocks += _convex_losses(statement, group_sets)
        else:
            losses = _losses(statement, rewrite(value, _without_mean))
            blocks += (_loss_formula(statement, loss, group_sets) for loss in losses)
    total = Math(f"d = {layout.size:,}", f"d = {layout.size}")
    magnitude = f"C = {compiled.form.magnitude:.4g}"
    largest = Math(magnitude, magnitude)
    blocks.append(
        Paragraph("In all ", total, ", and no loss is larger in size than ", largest, ".")
    )
    return Section("The coordinates", blocks)


def _convex_losses(statement: tree.Average, group_sets: set[str]) -> list[Element]:
    """Return the formulas of a convex requirement, and a paragraph on how it is linearized."""
    method = Paragraph(
        "In a round's loss, each mean stands for what the round adds to it. Each norm, abs, max or "
        "min of means stands for an inner product with a point u, of the unit ball or the simplex. "
        "Every coordinate has its own points, which move by projected gradient ascent."
    )
    losses = _losses(statement, statement.value)
    return [*(_loss_formula(statement, loss, group_sets) for loss in losses), method]


def _losses(statement: tree.Average, value: Any) -> Iterator[tuple[bool, tree.Expr]]:
    """Yield for each relation in `value` whether it is an `==`, and the loss that it stands for."""
    if statement.keyword == "loss":
        yield False, value
        return
    for left, relation, right in zip(
        value.operands, value.operators, value.operands[1:], strict=False
    ):
        smaller, larger = (right, left) if relation == ">=" else (left, right)
        loss = smaller if larger == ZERO else chain([smaller, larger], ["-"], None)
        yield relation == "==", loss


def _loss_formula(
    statement: tree.Average, loss: tuple[bool, tree.Expr], group_sets: set[str]
) -> Math:
    """Return a coordinate's formula, such as `r[g] = 1[t in g and p == v] * (±(y - p) - 0.1)`."""
    either_sign, value = loss
    tests: list[tree.Expr] = [
        tree.Comparison((tree.Name("t"), tree.Name(index.name)), ("in",))
        for index in statement.indices
        if isinstance(index.over, tree.Name) and index.over.name in group_sets
    ]
    if statement.when:
        tests.append(statement.when)
    if either_sign:
        body = quantity(value, Level.PRODUCT).inside("±@", r"\pm @")
    else:
        body = quantity(value, Level.SUM if tests or statement.within else Level.CONDITIONAL)
    if statement.within:
        body += quantity(statement.within, Level.PRODUCT).inside(" - @", " - @")
    if tests:
        condition = chain(tests, ["and"] * (len(tests) - 1), None) if len(tests) > 1 else tests[0]
        test = formula(condition)
        body = test.inside("1[@]", r"\mathbf{1}[@]") + body.inside(" * (@)", r" \left(@\right)")
    return formula(_indexed_name(statement)).inside("@ = ", "@ = ") + body


def _without_mean(node: tree.Located) -> tree.Located:
    return node.arguments[0] if isinstance(node, tree.Call) and node.name == "mean" else node


def _subgames_section(form: Form) -> Section:
    rows = [
        (
            listed([variable.name for variable in each.declared(Reads.ACTION)]),
            f"{each.actions.size:,}",
            f"{each.outcomes.size:,}",
            f"{each.layout.size:,}",
        )
        for each in form.subgames[:MOST_SUBGAMES]
    ]
    sentence = (
        "Nothing ties these actions to each other, so each row is compiled and solved apart. They "
        "share the weights and the certificate. The next sections show the first."
    )
    header = ("actions", "action features", "outcome features", "coordinates")
    blocks: list[Element] = [Paragraph(sentence), Tabular(header, rows)]
    if more := len(form.subgames) - len(rows):
        blocks.append(Paragraph(f"There are {more:,} more."))
    return Section("The subgames", blocks)


def _normal_form_section(subgame: Subgame) -> Section:
    def vector(name: Math, size: int, item: Callable[[int], Math]) -> Math:
        gap = Math("...", r"\dots")
        if size <= MOST_VECTOR_ENTRIES:
            items = [item(place) for place in range(size)]
        else:
            items = [item(0), item(1), item(2), gap, item(size - 1)]
        text = ", ".join(x.text for x in items)
        latex = r",\ ".join(x.latex for x in items)
        return name + Math(f" = ({text})", rf" = \left({latex}\right)")

    actions = subgame.actions.size
    outcomes = subgame.outcomes.size
    context_terms = subgame.coefficients
    blocks: list[Element] = [
        Paragraph("Every coordinate is a sum of products of context, action and outcome features:"),
        Math(
            "loss[j] = sum over a, b of coefficient[j, a, b](context) * phi[a] * psi[b]",
            r"\ell_j = \sum_{a, b} c_{jab}(\text{context}) \, \phi_a \, \psi_b",
        ),
        vector(Math("phi", r"\phi"), actions, partial(notation.action_feature, subgame)),
        vector(Math("psi", r"\psi"), outcomes, partial(notation.outcome_feature, subgame)),
    ]
    if len(context_terms) > 1:
        name = Math("context", r"\text{context}")
        blocks.append(
            vector(name, len(context_terms), lambda k: notation.expression(context_terms[k]))
        )
    sizes = (
        f", with {counted(actions, 'row')} and {counted(outcomes, 'column')}, however many "
        f"coordinates there are. Pairs in use: {len(subgame.pair_action):,}. Stored entries that "
        f"fill them: {len(subgame.entry_pair):,}."
    )
    blocks.append(Paragraph("So a weighted sum of coordinates is one matrix ", MATRIX, sizes))
    return Section("The normal form", blocks)


def _surrogate_game_section(rule: WeightRule) -> Section:
    blocks: list[Element] = [
        Paragraph(
            "The learner gives each open coordinate a weight, and plays against the weighted sum. "
            "That is one loss, so the minimax theorem holds, and with weights that sum to 1 the "
            "game's value is at most the AMF value."
        ),
        Math(
            "min over phi, max over psi, of  sum over j of q[j] * loss[j]  =  phi @ M @ psi",
            r"\min_\phi \max_\psi \sum_j q_j \ell_j = \min_\phi \max_\psi \phi^\top M \psi",
        ),
    ]
    return Section("The surrogate game", blocks + _rule_description(rule))


def _rule_description(rule: WeightRule) -> list[Element]:
    """Return a sentence and a formula on how a rule sets the weights. A new rule adds its case."""
    match rule:
        case Anytime():
            excess = "loss less the game's value" if Role.LOSS in rule.form.roles else "loss"
            return [
                Paragraph(
                    "Under the rule anytime, each coordinate bets its wealth W on r, its "
                    f"{excess}, at several rates. A floor keeps the wealth from vanishing."
                ),
                Math(
                    "q[j] ~ sum over k of eta[j, k] * W[j, k],  W[j, k] *= 1 + eta[j, k] * r[j]",
                    r"q_j \propto \sum_k \eta_{jk} W_{jk}, \quad "
                    r"W_{jk} \leftarrow W_{jk} (1 + \eta_{jk} r_j)",
                ),
            ]
        case Fixed():
            rate = f"{rule.learning_rate:.4g}"
            return [
                Paragraph("Under the rule fixed, a weight grows with its coordinate's total loss:"),
                Math(
                    f"q[j] ~ exp(eta * total[j]),  eta = sqrt(ln(d) / (4 T C^2)) = {rate}",
                    r"q_j \propto \exp\Bigl(\eta \sum_{s < t} \ell_j^s\Bigr), \quad "
                    rf"\eta = \sqrt{{\ln d / (4 T C^2)}} = \text{{{rate}}}",
                ),
            ]
        case PythonRule():
            return [
                Paragraph(
                    "A rule in Python gives the weights, from the coordinates' losses so far."
                ),
                Math(
                    "q ~ rule(totals, t)",
                    r"q \propto \mathrm{rule}\Bigl(\sum_{s < t} \ell^s, t\Bigr)",
                ),
            ]
    raise NotImplementedError(f"the rule {rule.name!r} has no description")


def _responses_section(compiled: Compiled) -> Section:
    written = (s for s in compiled.program.statements if isinstance(s, tree.Respond))
    steps = (
        "The learner keeps a list of points, and begins with the start. It solves the matrix game "
        "of those points against the adversary, and draws from that lottery once its value is at "
        "most 0. Until then it adds the response to a lottery of outcomes against which every "
        f"point so far loses, for up to {limits.RESPONSES_PER_ROUND:,} steps. "
        "The backend solves those games."
    )
    lines = [line for statement in written for line in show_statement(statement).split("\n")]
    return Section("The responses", [Listing(lines), Paragraph(steps)])


def _backend_section(backends: BackendChain, sets: StrategySets, was_asked: bool) -> Section:
    why = "as asked" if was_asked else f"the first of {', '.join(AUTOMATIC)} that takes this game"
    sentences = [f"The backend is {backends.first.name}, {why}."]
    sentences += (f"'{other}' declines: {reason}." for other, reason in backends.declined.items())
    if isinstance(backends.first, KernelBackend):
        sentences.append(_kernel_method(sets))
    sentences.append(
        "The learner works out each strategy's worst case itself, and asks the next backend if "
        "that is not good enough."
    )
    return Section("The backend", [Paragraph(" ".join(sentences))])


def _kernel_method(sets: StrategySets) -> str:
    """Return sentences on the method by which the kernel solves this game."""
    if sets.adversary_program:
        return (
            "The kernel solves each game from the adversary's side by the simplex method, which "
            "gives both players' lotteries."
        )
    if len(sets.shape.segment_ends):
        method = (
            "The outcomes lie between two extremes, so an optimal lottery mixes at most two "
            "actions, and the kernel finds them exactly."
        )
    else:
        method = (
            "The kernel adds the adversary's best responses to a small matrix game, which it "
            "solves by the simplex method, until the value is verified."
        )
        if Role.LOSS not in sets.subgame.roles:
            method += " Where the game's shape suggests a lottery, it verifies that one first."
    if sets.subgame.preference >= 0:
        method += " Before that it seeks the most preferred lottery that is safe."
    return method


def _guarantee(result: Check) -> list[Element]:
    """Return what is guaranteed, given the `result` of `check`."""
    values = f"The AMF value is {between(result.amf)}, and the LMF value is {between(result.lmf)}."
    if result.verdict == "infeasible":
        conflict = "No learner can meet the requirements, so nothing is guaranteed."
        return [Paragraph(f"{values} {conflict} 'omm check' says why.")]
    if result.witness.out_of_reach:
        conflict = "The requirements clash in some rounds, so no guarantee is proved."
        return [Paragraph(f"{values} {conflict} 'omm check' says why.")]
    if result.response_fault:
        return [
            Paragraph("The response is wrong, so nothing is guaranteed. 'omm check' says where.")
        ]
    # A spec of losses has no verdict.
    premise = {
        "feasible": "The requirements can be met. After",
        "undecided": "If the requirements can be met, which is undecided, then after",
        None: "After",
    }[result.verdict]
    bound = "the slack" if result.verdict else "the AMF value plus the slack"
    promise = (
        f"{premise} {counted(result.rounds, 'round')}, with probability "
        f"{100 * (1 - result.delta):.10g}%, a coordinate that counts in all of them averages at "
        f"most {bound}."
    )
    rows = [(s.name, f"[{s.low:.4g}, {s.high:.4g}]", number(s.slack)) for s in result.statements]
    return [Paragraph(f"{values} {promise}"), Tabular(("statement", "range", "slack"), rows)]
