"""Convexity by composition rules, in some variables with all others held fixed."""

from __future__ import annotations

from collections.abc import Callable
from enum import Flag
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions.nodes import Node

# From an expression to the ends of its values, as a `Ranges` gives them.
Enclosure = Callable[[Node], tuple[Any, Any]]


class Curvature(Flag):
    UNKNOWN = 0
    CONVEX = 1
    CONCAVE = 2
    AFFINE = 3

    def negated(self) -> Curvature:
        swap = {Curvature.CONVEX: Curvature.CONCAVE, Curvature.CONCAVE: Curvature.CONVEX}
        return swap.get(self, self)


def curvature(node: Node, varies: Callable[[Node], bool], ranges: Enclosure) -> Curvature:
    """The curvature of `node`, where `varies` tells the subexpressions that are not fixed."""
    if node.op == "var" or not varies(node):
        return Curvature.AFFINE
    inner = [curvature(arg, varies, ranges) for arg in node.args]
    together = reduce(and_, inner)
    match node.op:
        case "add":
            return together
        case "mul":
            return _of_product(node, inner, varies, ranges)
        case "max" | "exp":
            return together & Curvature.CONVEX
        case "min" | "log" | "sqrt":
            return together & Curvature.CONCAVE
        case "abs" | "norm":
            sizes = map(_of_size, node.args, inner, [ranges] * len(inner))
            return reduce(and_, sizes)
        case "inverse":
            return _of_power(node.args[0], -1, inner[0], ranges)
        case "pow" if node.args[1].constant:
            return _of_power(node.args[0], node.args[1].value, inner[0], ranges)
    return Curvature.UNKNOWN


def _of_product(
    node: Node, inner: list[Curvature], varies: Callable[[Node], bool], ranges: Enclosure
) -> Curvature:
    moving = [shape for arg, shape in zip(node.args, inner, strict=True) if varies(arg)]
    if len(moving) > 1:
        return Curvature.UNKNOWN
    shape = moving[0]
    for low, high in (ranges(arg) for arg in node.args if not varies(arg)):
        if np.any(low < 0):
            shape = shape.negated() if np.all(high <= 0) else shape & shape.negated()
    return shape


def _of_size(argument: Node, shape: Curvature, ranges: Enclosure) -> Curvature:
    """Of a convex function that grows with the size of its argument."""
    convex = shape is Curvature.AFFINE or (
        shape is Curvature.CONVEX and np.all(ranges(argument)[0] >= 0)
    )
    return Curvature.CONVEX if convex else Curvature.UNKNOWN


def _of_power(base: Node, exponent: float, shape: Curvature, ranges: Enclosure) -> Curvature:
    if exponent > 0 and exponent % 2 == 0:
        return _of_size(base, shape, ranges)
    if np.any(ranges(base)[0] < 0):
        return Curvature.UNKNOWN
    if exponent >= 1:
        return shape & Curvature.CONVEX
    return shape & Curvature.CONCAVE if exponent > 0 else shape.negated() & Curvature.CONVEX
