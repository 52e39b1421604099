"""Online shortest paths, through a Python oracle

No path is ever listed. The learner forecasts each edge's cost, and takes the shortest path under
its forecasts. Those are unbiased overall, and on the rounds that use the edge. So the path taken
costs what was forecast, and no fixed path, whose forecast was never less, costs less.
"""

import numpy as np

import omm_dsl as omm

Corner = tuple[int, int]
Edge = tuple[Corner, Corner]


def grid_edges(size: int) -> list[Edge]:
    """The steps down and to the right, each after all those that lead to its start."""
    corners = [(row, column) for row in range(size) for column in range(size)]
    steps = [((r, c), end) for r, c in corners for end in ((r + 1, c), (r, c + 1))]
    return [(start, end) for start, end in steps if max(end) < size]


def shortest_path(edges: list[Edge], costs: np.ndarray) -> np.ndarray:
    """Whether each edge is on the cheapest way from the first corner to the last."""
    best: dict[Corner, tuple[float, list[int]]] = {(0, 0): (0.0, [])}
    for number, ((start, end), cost) in enumerate(zip(edges, costs.tolist(), strict=True)):
        length, path = best[start]
        if end not in best or length + cost < best[end][0]:
            best[end] = length + cost, [*path, number]
    return np.isin(np.arange(len(edges)), best[max(best)][1])


def routing(size: int) -> omm.Spec:
    edges, m = grid_edges(size), omm.Model()
    e = omm.index("e", m.set("Edges", range(len(edges))))
    forecast = m.action("forecast", omm.interval(0, 1), over=e)
    uses = m.action("uses", omm.boolean, over=e)
    cost = m.outcome("cost", omm.interval(0, 1), over=e)
    usual = m.estimate("usual", omm.mean(cost[e]), over=e)

    m.respond(forecast, omm.mean(cost), start=usual)
    m.respond(uses, lambda means, _: shortest_path(edges, means["cost"]), means={"cost": forecast})

    unbiased = omm.mean(forecast[e]) == omm.mean(cost[e])
    m.require("unbiased", unbiased, over=e, within=0.01)
    m.require("unbiased_in_use", unbiased, over=e, when=uses[e], within=0.01)
    m.track("length", uses @ cost)
    return m.build()


if __name__ == "__main__":
    random, streets = np.random.default_rng(0), grid_edges(4)
    jams = random.random((1000, len(streets))) < random.random(len(streets))
    print(routing(4).run({"cost": jams}))
    average = jams.mean(axis=0)
    print(f"\nThe best fixed path has a length of {average @ shortest_path(streets, average):.4f}.")
