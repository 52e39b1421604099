"""Each problem's textbook quantity, worked out from a transcript without the compiler's help.

All are per round of the whole transcript, so that a rare group cannot make them noisy.
"""

import numpy as np
from scipy.optimize import linprog


def columns(rows, name, labels):
    return rows[[f"{name}_{label}" for label in labels]].to_numpy(float)


def chosen(table, actions, labels):
    return table[np.arange(len(table)), [list(labels).index(action) for action in actions]]


def regret(learner_losses, rivals, subsets=(True,)):
    """The most by which the learner's loss passes a rival's on any subset of the rounds."""
    gaps = np.asarray(learner_losses)[:, None] - rivals
    return max((gaps * np.reshape(subset, (-1, 1))).mean(axis=0).max() for subset in subsets)


def miscalibration(residual, levels, groups=(True,)):
    """For the worst group, the sum over the level sets of the absolute total residual."""
    totals = ((residual * group).groupby(levels).sum() for group in groups)
    return max(total.abs().sum() for total in totals) / len(residual)


def split_by(column):
    return [True, *(column == value for value in column.unique())]


def brier(forecast, y):
    return (forecast - y) ** 2


def log_loss(forecast, y):
    return -np.log(np.where(y == 1, forecast, 1 - forecast))


def experts(rows, n):
    costs = columns(rows, "cost", range(1, n + 1))
    return chosen(costs, rows.a, range(1, n + 1)), costs


def external_regret(rows):
    return {"regret": regret(*experts(rows, 5))}


def internal_regret(rows):
    by_action = [regret(*experts(rows, 4), [rows.a == action]) for action in range(1, 5)]
    return {"internal regret": max(by_action), "swap regret": sum(by_action)}


def worst_window(gaps):
    """The greatest sum over consecutive rounds, in any column."""
    totals = np.vstack([np.zeros(gaps.shape[1]), gaps.cumsum(axis=0)])
    return (totals - np.minimum.accumulate(totals)).max()


def adaptive_regret(rows):
    learner_losses, costs = experts(rows, 3)
    return {"adaptive regret": worst_window(learner_losses[:, None] - costs) / len(rows)}


def sleeping_experts(rows):
    learner_losses, costs = experts(rows, 4)
    awake = columns(rows, "awake", range(1, 5))
    assert chosen(awake, rows.a, range(1, 5)).all()
    return {"regret": max(regret(learner_losses, costs[:, [k]], [awake[:, k]]) for k in range(4))}


def subsequence_regret(rows):
    ways = ["bike", "bus", "train"]
    delays = columns(rows, "delay", ways)
    days = [True, np.arange(1, len(rows) + 1) % 5 == 0, rows.raining == 1]
    subsets = days + [day & (rows.way != "bike") for day in days]
    return {"regret": regret(chosen(delays, rows.way, ways), delays, subsets)}


def judges(rows):
    mistakes = columns(rows, "mistake", (1, 2, 3))
    groups = [*split_by(rows.region), rows.appeal == 1]
    return {"regret": regret(chosen(mistakes, rows.judge, (1, 2, 3)), mistakes, groups)}


def forecasts(rows, groups, rivals, score=brier):
    rival_losses = np.column_stack([score(rows[rival], rows.y) for rival in rivals])
    return {
        "calibration error": miscalibration(rows.y - rows.p, rows.p, groups),
        "regret": regret(score(rows.p, rows.y), rival_losses, groups),
    }


def calibration(rows):
    return {"calibration error": miscalibration(rows.y - rows.p, rows.p)}


def multicalibration(rows):
    return forecasts(rows, [True, rows.age < 35, rows.age > 60, rows.urban == 1], ["model"])


def doctor_visits(rows):
    groups = [*split_by(rows.health), rows.limited == 1, rows.diseases > 15, rows.diseases < 5]
    return forecasts(rows.assign(y=rows.saw_doctor), groups, ["model"])


def calibration_and_regret(rows):
    return forecasts(rows, split_by(rows.dark), ["day_model", "night_model"])


def calibration_and_log_loss(rows):
    return forecasts(rows, split_by(rows.dark), ["day_model", "night_model"], log_loss)


def moments(rows, moment, power, groups):
    levels = [rows.centre, moment]
    return {
        "mean error": miscalibration(rows.y - rows.centre, levels, groups),
        "moment error": miscalibration((rows.y - rows.centre) ** power - moment, levels, groups),
    }


def variance(rows):
    return moments(rows, rows.spread, 2, split_by(rows.volatile))


def third_moment(rows):
    return moments(rows, rows["skew"], 3, split_by(rows.lopsided))


def bucket(values, count):
    return np.minimum(np.floor(values * count + 1e-9), count - 1)


def intervals(rows):
    groups = [*split_by(rows.noisy), rows.forecast > 60]
    surplus = (rows.error <= rows.q) - 0.9
    return {"coverage error": miscalibration(surplus, bucket(rows.q, 10), groups)}


def two_ended_intervals(rows):
    surplus = rows.y.between(rows.low, rows.high) - 0.8
    levels = [bucket(rows.low, 4), bucket(rows.high, 4)]
    return {"coverage error": miscalibration(surplus, levels, split_by(rows.shifted))}


def refinement(rows, forecaster):
    """The forecaster's Brier score less its calibration score, round by round."""
    return brier(rows.y.groupby(rows[forecaster]).transform("mean"), rows.y)


def calibeating(rows):
    return {"above refinement": (brier(rows.p, rows.y) - refinement(rows, "forecaster")).mean()}


def multicalibeating(rows):
    gaps = [
        (brier(group.p, group.y) - refinement(group, forecaster)).sum() / len(rows)
        for group in (rows, rows[rows.coastal == 1], rows[rows.coastal == 0])
        for forecaster in ("bold", "timid")
    ]
    return {"above refinement": max(gaps)}


def approachability(rows):
    dishes = ["soup", "salad", "stew"]
    surplus = (columns(rows, "supply", dishes) - columns(rows, "demand", dishes)).mean(axis=0)
    return {"distance": abs(surplus).max() - 0.02}


def order_of_play(rows):
    gaps = columns(rows, "threat", (1, 2, 3)) - columns(rows, "guard", (1, 2, 3))
    return {"above the AMF value": gaps.mean(axis=0).max()}


def zero_sum(rows):
    wins = {("rock", "scissors"): 2, ("paper", "rock"): 1, ("scissors", "paper"): 1}
    pairs = zip(rows.move, rows.reply, strict=True)
    paid = [wins.get((b, a), 0) - wins.get((a, b), 0) for a, b in pairs]
    return {"above the value": np.mean(paid)}


def regression(rows):
    x = columns(rows, "x", (1, 2))
    w = columns(rows, "w", (1, 2))
    y = rows.y.to_numpy()
    rivals = 0.8 * np.hstack([x, -x])
    assert np.linalg.norm(w, axis=1).max() <= 1 + 1e-9
    return {"regret": regret(brier((w * x).sum(axis=1), y), brier(rivals, y[:, None]))}


def omniprediction(rows):
    """Regret for one who acts when the forecast passes a threshold, at the worst threshold."""

    def cost(forecast, c):
        return np.where(forecast > c, c * (rows.y == 0), (1 - c) * (rows.y == 1))

    gaps = [
        (cost(rows.p, c) - cost(rows[model], c)).mean()
        for c in np.arange(0.05, 1, 0.1)
        for model in ("day_model", "night_model")
    ]
    return {"regret": max(gaps)}


def smooth_calibration(rows):
    """The largest correlation of the residual with a 1-Lipschitz function into [-1, 1]."""
    totals = (rows.y - rows.p).groupby(rows.p).sum()
    steps = np.diff(np.eye(len(totals)), axis=0)
    gaps = np.diff(totals.index)
    solution = linprog(-totals, np.r_[steps, -steps], np.r_[gaps, gaps], bounds=(-1, 1))
    return {"smooth calibration error": -solution.fun / len(rows)}


def decision_maker(rows):
    crops = ["millet", "wheat", "barley", "rice"]
    kinds = ["dry", "mild", "wet"]
    pay = np.array([[0.9, 0.4, 0], [0.2, 1, 0.2], [0.5, 0.6, 0.5], [0, 0.3, 1]])
    hoped = columns(rows, "p", kinds) @ pay.T
    assert np.allclose(chosen(hoped, rows.planted, crops), hoped.max(axis=1))
    costs = -pay.T[[kinds.index(kind) for kind in rows.weather]]
    learner_losses = chosen(costs, rows.planted, crops)
    return {
        "swap regret": sum(regret(learner_losses, costs, [rows.planted == crop]) for crop in crops)
    }


def class_calibration(rows):
    forecasts = {label: rows[f"p_{label}"] for label in ("cat", "dog", "fox")}
    errors = [miscalibration((rows.y == k) - p, bucket(p, 10)) for k, p in forecasts.items()]
    return {"classwise calibration error": max(errors)}


def swap_regret(rows):
    learner_losses, costs = experts(rows, 4)
    gaps = (learner_losses[:, None] - costs) / len(rows)
    return {"regret": sum(gaps[rows.a == played].sum(axis=0).max() for played in range(1, 5))}


def ball_regret(rows):
    gradients = columns(rows, "g", range(1, 4))
    w = columns(rows, "w", range(1, 4))
    return {"regret": (gradients * w).sum(axis=1).mean() + np.linalg.norm(gradients.mean(axis=0))}


def round_target(rows):
    drift = columns(rows, "thrust", range(1, 4)) - columns(rows, "wind", range(1, 4))
    return {"distance": np.linalg.norm(drift.mean(axis=0)) - 0.1}


def swap_multicalibration(rows):
    errors = rows[["x_1", "x_2", "x_3"]].mul(rows.y - rows.p, axis=0)
    totals = (errors.mul(group, axis=0).groupby(rows.p).sum() for group in split_by(rows.region))
    return {
        "error": max(np.linalg.norm(total, axis=1).sum() for total in totals) / len(rows) - 0.087
    }
