"""The compiled part of the learner: the loop over rounds, the weight rules and the game's solvers.

The kernel knows no particular problem. It is driven by a spec's *normal form*, in which every loss
is a sum of terms

    constant * coefficient(context) * phi[a] * psi[b].

`phi` holds the features of the learner's strategy. It is a constant 1, then a probability for each
finite action, then any features of the continuous actions. `psi` holds those of the adversary's
strategy, and starts with a constant 1 too. These words are used throughout:

    line        One loss of the spec at one value of its indices. An `==` makes two lines.
    coordinate  A line in one group. Each coordinate has a weight, and its own running sums.
    family      Lines that share their groups and their condition on the context.
    block       A family's coordinates in one combination of groups. They are consecutive.
    open        A coordinate is open in a round whose context lets it count.
    gate        The rest of a line's `when`, which reads the action or the outcome.
    touched     An open coordinate is touched if the action drawn can pass its line's gate.
    part        A sum of terms that is stored once. A line is a weighted sum of parts.
    pair        A position `(a, b)` in the game's matrix at which some term stands.
    subgame     Some actions that no loss ties to the others. Most specs have just one.
    play        A round whose action has been issued. It waits until it is settled or lost.
    known       A requirement's line is known if it reads no outcome and has no convex function of
                means. Its loss is then known at issue.
    cell        One number in a round's row of the table of rounds.
    step        A section of the round's program, such as `CHOOSE` or `SETTLE` in `arrays.py`.
    event       One run of that program, for some of its steps. Most issue a play, settle one, or
                do both.
    shift       The level that a round's losses are held against. It is 0 for requirements. For
                `loss` statements it is the game's proved value, per unit of open weight.
    wealth      What a coordinate bets with under the default rule, `anytime`. It sets the weight.
    stake       The wealth that a waiting play holds.
    potential   The sum that a rule's proof keeps small: all weights, or under `anytime` all wealth.
    room        A strategy is *safe* if its worst expected weighted loss is at most the room. That
                is 0 for requirements, or more if there is a favourite. For `loss` statements it is
                minus infinity, since they need the optimal strategy.
    favourite   The strategy that a `prefer` or an objective likes best, or a response's `start`
                that says `with room`. It is played while it is safe.
    headroom    How far the potential is below 1 / delta, under the rule `anytime`.
    exposure    The most that a play, or all waiting plays, can add to the potential.

In each round, the weights of the open coordinates turn the losses into a zero-sum game. The learner
finds a mixed strategy for it and draws an action. The outcome then gives the losses, by which the
weight rule moves the weights.

Read `play.py` for those steps, `game.py` for the arithmetic of the normal form, `solve.py` for the
solvers and `betting.py` for the default rule. An objective has `favourite.py` and `prices.py`.
`arrays.py` has the data that they all share, and `jit.py` explains the decorators. docs/theory.md
has the proofs.
"""
