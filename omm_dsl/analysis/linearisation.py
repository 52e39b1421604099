"""The points of a spec's convex atoms, treated as moves of the adversary.

An atom is a `norm` or a `max` of means: the largest inner product of its arguments with a *point*
of the unit ball or of the simplex. So a convex requirement is the largest of its linear losses
over the points, and a lower bound that is proved at any such points holds for the requirement.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from omm_dsl.compiler.elements import Atom
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Variable
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.engine.linearisation import first_point


class PointSpace:
    """The points of all the atoms in a subgame's requirements, concatenated into one vector.

    Attributes
    ----------
    variables, lines
        For each entry of the vector, its variable, and the line that it belongs to.
    entries
        For each atom, the slice of the vector that is its point.
    centre
        The vector with every point at the centre of its set.
    """

    def __init__(self, subgame: Subgame) -> None:
        self._subgame = subgame
        lines = enumerate(subgame.layout.lines)
        line_atoms = [(number, atom) for number, line in lines for atom in line.instance.atoms]
        self.variables: list[Variable] = []
        self.entries: dict[Atom, slice] = {}
        for _, atom in line_atoms:
            self.entries[atom] = slice(len(self.variables), len(self.variables) + len(atom.point))
            self.variables += atom.point
        self.lines = np.array([line for line, atom in line_atoms for _ in atom.point], int)
        self.centre = np.concatenate([np.zeros(0), *map(first_point, self.entries)])
        # A coefficient has at most one entry as a factor. One with none gets an index past the end.
        places = {variable: k for k, variable in enumerate(self.variables)}
        self._entry_of_coefficient = np.full(len(subgame.coefficients), len(places))
        for number, coefficient in enumerate(subgame.coefficients if places else ()):
            for variable in places.keys() & nodes.variables(coefficient):
                self._entry_of_coefficient[number] = places[variable]

    def coefficients(self, unit_coefficients: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the coefficients at some `points`, given their values when every entry is 1."""
        return unit_coefficients * np.r_[points, 1.0][self._entry_of_coefficient]

    def arguments(self, unit_coefficients: np.ndarray, psi: np.ndarray) -> sparse.csr_array:
        """Return the matrix whose product with `phi` is the atoms' expected arguments at `psi`."""
        subgame = self._subgame
        # A part that reads a point is in just one line.
        signs = subgame.links.sum(axis=0)[subgame.entry_part]
        features = psi[subgame.pair_outcome[subgame.entry_pair]]
        terms = (
            signs * subgame.entry_weight * unit_coefficients[subgame.entry_coefficient] * features
        )
        places = (
            self._entry_of_coefficient[subgame.entry_coefficient],
            subgame.pair_action[subgame.entry_pair],
        )
        shape = len(self.variables) + 1, subgame.actions.size
        return sparse.csr_array((terms, places), shape=shape)[:-1]

    def worst(self, arguments: np.ndarray) -> np.ndarray:
        """Return the points whose inner products with the atoms' `arguments` are largest."""
        points = np.zeros(len(arguments))
        for atom, atom_entries in self.entries.items():
            if atom.function == "max":
                points[atom_entries.start + arguments[atom_entries].argmax()] = 1.0
            elif length := np.linalg.norm(arguments[atom_entries]):
                points[atom_entries] = arguments[atom_entries] / length
        return points
