"""Each problem's textbook algorithm, as one would write it by hand. Each returns its actions."""

import cvxpy as cp
import numpy as np


def multicalibration(members, y, steps):
    """The closed form: mix the two neighbouring forecasts between which the pull changes sign."""
    rounds, groups = members.shape
    grid = np.linspace(0, 1, steps + 1)
    errors = np.zeros((groups, steps + 1))
    rate = np.sqrt(np.log(2 * errors.size) / (4 * rounds))
    coins = np.random.default_rng(0).random(rounds)
    forecasts = np.empty(rounds)
    for t in range(rounds):
        active = members[t].nonzero()[0]
        pull = np.sinh(rate * errors[active]).sum(axis=0)
        k = int(np.argmax(pull <= 0))
        if pull[k] > 0:
            k = steps
        elif k and coins[t] < pull[k] / (pull[k] - pull[k - 1]):
            k -= 1
        errors[active, k] += y[t] - grid[k]
        forecasts[t] = grid[k]
    return forecasts


def thresholds(members, scores, coverage, buckets, steps):
    """Multivalid thresholds: play at the edge between buckets where over-coverage changes sign."""
    rounds, groups = members.shape
    errors = np.zeros((groups, buckets))
    counts = np.zeros((groups, buckets))
    rate = np.sqrt(np.log(2 * errors.size) / 4)
    coins = np.random.default_rng(0).random(rounds)
    played = np.empty(rounds)
    for t in range(rounds):
        active = members[t].nonzero()[0]
        # Dividing by each cell's own scale is what lets small groups be covered too.
        scale = np.sqrt(counts[active] + 1) * np.log(counts[active] + 2)
        excess = (np.sinh(rate * errors[active] / scale) / scale).sum(axis=0)
        bucket = int(np.argmax(excess >= 0))
        q = bucket / buckets
        if excess[bucket] < 0:
            bucket = buckets - 1
            q = 1.0
        elif bucket and coins[t] < excess[bucket] / (excess[bucket] - excess[bucket - 1]):
            bucket = bucket - 1
            q = q - 1 / steps
        errors[active, bucket] += (scores[t] <= q) - coverage
        counts[active, bucket] += 1
        played[t] = q
    return played


def hedge(costs):
    from pyblackwell.online import Hedge

    rounds, experts = costs.shape
    learner = Hedge(experts, learning_rate=np.sqrt(8 * np.log(experts) / rounds))
    lotteries = np.empty_like(costs)
    for t in range(rounds):
        lotteries[t] = learner.predict()
        learner.update(costs[t])
    return lotteries


def internal_regret(costs):
    """Play the stationary distribution of exponential weights on the swaps."""
    rounds, n = costs.shape
    regrets = np.zeros((n, n))
    rate = np.sqrt(np.log(n * n) / rounds)
    total = np.eye(n)[-1]
    lotteries = np.empty_like(costs)
    for t in range(rounds):
        flows = np.exp(rate * (regrets - regrets.max()))
        balance = flows.T - np.diag(flows.sum(axis=1))
        balance[-1] = 1
        lotteries[t] = x = np.linalg.solve(balance, total)
        regrets += x[:, None] * (costs[t][:, None] - costs[t])
    return lotteries


def approachability(payoffs, normals, offsets, columns):
    from pyblackwell import BlackwellApproachability, MatrixGame, PolytopeTarget

    game = MatrixGame(payoffs)
    learner = BlackwellApproachability(game, PolytopeTarget(normals, offsets), summary_only=True)
    lotteries = []
    for column in columns.tolist():
        lotteries.append(learner.strategy())
        learner.update(game.payoff(lotteries[-1], column), env_action=column)
    return np.array(lotteries)


def regression(features, rivals, members, y, radius):
    """The surrogate game for y in [-1, 1], written afresh in cvxpy every round."""
    rounds = len(y)
    regrets = np.zeros((members.shape[1], rivals.shape[1]))
    guesses = np.empty(rounds)
    for t in range(rounds):
        weights = np.exp((regrets - regrets.max()) / np.sqrt(rounds))[members[t]].sum(axis=0)
        weights /= weights.sum()
        w = cp.Variable(features.shape[1])
        guess = features[t] @ w
        worst = cp.square(guess) + 2 * cp.abs(guess - weights @ rivals[t])
        cp.Problem(cp.Minimize(worst), [cp.norm(w) <= radius]).solve(cp.CLARABEL)
        guesses[t] = guess.value
        regrets[members[t]] += (guesses[t] - y[t]) ** 2 - (rivals[t] - y[t]) ** 2
    return guesses


def online_logistic(features: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Logistic regression by AdaGrad. It starts from the first feature, a forecast's log-odds."""
    weights = np.eye(features.shape[1])[0]
    squares = np.full(features.shape[1], 1.0)
    forecasts = np.empty(len(y))
    for t, x in enumerate(features):
        forecasts[t] = p = 1 / (1 + np.exp(-x @ weights))
        gradient = (p - y[t]) * x
        squares += gradient**2
        weights -= 0.1 * gradient / np.sqrt(squares)
    return forecasts


def quantile_tracking(members: np.ndarray, errors: np.ndarray, coverage: float) -> np.ndarray:
    """A radius that is a sum over groups, by gradient steps on the pinball loss."""
    parts = np.zeros(members.shape[1])
    radii = np.empty(len(errors))
    usual = 0.0
    for t, x in enumerate(members.astype(float)):
        radii[t] = radius = max(x @ parts, 0.0)
        # The step follows the errors' size, so that it too needs no tuning.
        usual += (errors[t] - usual) / min(t + 1, 100)
        parts += 0.1 * usual * ((errors[t] > radius) - (1 - coverage)) * x
    return radii


def weighted_average(forecasts: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Exponential weights on squared errors, in units of their average so far."""
    errors = ((forecasts - y[:, None]) ** 2).cumsum(axis=0)
    units = errors.mean(axis=1, keepdims=True) / np.arange(1, len(y) + 1)[:, None]
    weights = np.exp((errors.min(axis=1, keepdims=True) - errors) / (2 * units))
    return np.average(forecasts, 1, np.r_[np.ones_like(weights[:1]), weights[:-1]])
