"""Names a certificate's statements, groups and coordinates in the words of the spec and the data.

A *caption* is the `##` comment above a statement. It may hold placeholders such as `{c}`, which
stand for the values of the statement's indices.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from omm_dsl.base.display import natural_sort_key
from omm_dsl.language import tree
from omm_dsl.language.printer import show, show_statement
from omm_dsl.online.facts import Entry, Facts, Track

MOST_VALUES_IN_A_TITLE = 3
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# A name before "=", at the start of a text or after ", " or "[".
_CONTEXT_NAME = re.compile(r"(?:^|(?<=, )|(?<=\[))\w+(?==)")


def joined(words: Sequence[str]) -> str:
    """Return the words as a list in prose, such as "a, b and c"."""
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


class Names:
    """Names the statements of a spec by their captions, and its groups by the data's columns.

    `averages` has each `require`, `loss` and `track` by its name. `objective` is the `minimize` or
    `maximize` statement, if there is one.
    """

    def __init__(self, facts: Facts) -> None:
        self.averages: dict[str, tree.Average] = {}
        self.objective: tree.Prefer | None = None
        self._output_captions: dict[str, str] = {}
        self._group_sets: set[str] = set()
        self._lets: dict[str, tree.Expr] = {}
        self._estimates: set[str] = set()
        self._columns: dict[str, str] = {}
        for statement in facts.statements:
            match statement:
                case tree.Average():
                    self.averages[statement.name] = statement
                case tree.Prefer() if statement.name != "prefer" and not self.objective:
                    self.objective = statement
                case tree.Emit() if not statement.indices:
                    self._output_captions[statement.name] = statement.about
                case tree.Groups():
                    self._group_sets.add(statement.name)
                case tree.Let():
                    self._lets[statement.name] = statement.value
                case tree.Estimate():
                    self._estimates.add(statement.name)
                case tree.Declaration() if statement.column and not statement.indices:
                    self._columns[statement.name] = statement.column.value

    def with_keyword(self, keyword: str) -> list[str]:
        """Return the names of the statements with a keyword: "require", "loss" or "track"."""
        return [name for name, each in self.averages.items() if each.keyword == keyword]

    def caption(self, name: str) -> str:
        return self.averages[name].about if name in self.averages else ""

    def output_title(self, column: str) -> str:
        """Return the caption of an `emit`, or else its name."""
        return self._output_captions.get(column) or column

    def objective_title(self) -> str:
        """Return the objective's caption, or else its expression."""
        assert self.objective
        return self.objective.about or show(self.objective.value)

    def title(self, name: str, rows: Sequence[Any] = ()) -> str:
        """Return a statement's caption, or else its name.

        The caption's placeholders are filled with the values that the indices have in the `rows`.
        """

        def filled(placeholder: re.Match[str]) -> str:
            key = placeholder[1]
            if all(index.name != key for index in self.averages[name].indices):
                return placeholder[0]
            values = {self.value_text(row.index[key]) for row in rows if key in row.index}
            ordered = sorted(values, key=natural_sort_key)
            if len(ordered) > MOST_VALUES_IN_A_TITLE:
                return f"{ordered[0]} … {ordered[-1]}"
            return joined(ordered) or "…"

        return _PLACEHOLDER.sub(filled, self.caption(name)) or name

    def shown_title(self, row: Track, rows: Sequence[Track] = ()) -> str:
        """Return the `title` of a row's statement, reworded if its root is what is shown.

        The placeholders are filled from the `rows`, or without those from the `row`.
        """
        title = self.title(row.name, rows or [row])
        if not row.is_square:
            return title
        rooted, count = re.subn(r"\b(mean )?squared\b", "root mean squared", title, count=1)
        return rooted if count else f"root of {title}"

    def heading(self, name: str, rows: Sequence[Track] = ()) -> str:
        """Return a statement's heading: its title, or without a caption its whole text."""
        if name not in self.averages or self.caption(name):
            return self.shown_title(rows[0], rows) if rows else self.title(name)
        statement = " ".join(show_statement(self.averages[name]).split())
        return f"{statement} (shown as roots)" if rows and rows[0].is_square else statement

    def condition(self, name: str) -> str:
        """Return a statement's `when` as it was written, or "" if it has none."""
        when = self.averages[name].when if name in self.averages else None
        return f"when {show(when)}" if when else ""

    def sides(self, entry: Entry) -> tuple[str, str]:
        """Return the learner's side and the other as written, but with the indices' values."""
        groups = self.group_indices(entry.name)

        def filled(node: tree.Located) -> tree.Located:
            if isinstance(node, tree.Name) and node.name in entry.index and node.name not in groups:
                return tree.Name(self.value_text(entry.index[node.name]))
            return node

        learner_side, other_side = (show(tree.rewrite(side, filled)) for side in self._sides(entry))
        return learner_side, other_side

    def _sides(self, entry: Entry) -> tuple[tree.Expr, ...]:
        """Return the expressions of an entry's two sides, with the learner's first."""
        value = self.averages[entry.name].value
        assert isinstance(value, tree.Comparison)
        # Each comparison in a chain such as `a <= b <= c` is a link, and they count from 1.
        link = entry.index.get("link", 1)
        sides = value.operands[link - 1 : link + 1]
        return sides[::-1] if entry.is_reversed else sides

    def score_and_rival(self, entry: Entry) -> tuple[str, str]:
        """Return the names of the score and of the rival. A caption gives them as "A against B"."""
        score, against, rival = self.shown_title(entry).partition(" against ")
        if against:
            return f"the {score.rstrip(',').removeprefix('the ')}", rival
        learner_side, other_side = self.sides(entry)
        if self.caption(entry.name):
            return f"'{score}'", other_side
        if entry.is_square:
            return f"the root of {learner_side}", other_side
        return learner_side, other_side

    def rival_indices(self, entry: Entry) -> set[str]:
        """Return the names that the rival's side reads, groups aside. `sides` shows them."""
        return tree.names_in(self._sides(entry)[1]) - set(self.group_indices(entry.name))

    def rival_is_estimate(self, entry: Entry) -> bool:
        """Whether the rival's side reads an `estimate` of the spec, directly or through a `let`."""
        read = tree.names_in(self._sides(entry)[1])
        pending = read & self._lets.keys()
        while pending:
            more = tree.names_in(self._lets[pending.pop()]) - read
            read |= more
            pending |= more & self._lets.keys()
        return bool(read & self._estimates)

    def value_text(self, value: Any) -> str:
        """Return an index's value as text.

        In a group such as `shop=north`, the context's name gives way to that of its column.
        """
        if not isinstance(value, str):
            return str(value).lower()
        return _CONTEXT_NAME.sub(lambda name: self._columns.get(name[0], name[0]), value)

    def group_indices(self, name: str) -> list[str]:
        """Return the names of a statement's indices that range over groups."""
        indices = self.averages[name].indices if name in self.averages else ()
        return [i.name for i in indices if getattr(i.over, "name", None) in self._group_sets]

    def index_text(self, index: Mapping[str, Any], caption: str = "") -> str:
        """Return indices as text, such as "winter, v=0.3", without those in the `caption`."""
        pieces = []
        for key, value in index.items():
            if f"{{{key}}}" in caption or key == "link":
                continue
            text = self.value_text(value)
            pieces.append(text if isinstance(value, str) else f"{key}={text}")
        return ", ".join(pieces)

    def index_beyond_title(self, row: Track) -> str:
        """Return as text the indices of a row that its title does not give."""
        return self.index_text(row.index, self.caption(row.name))

    def full_title(self, row: Any) -> str:
        """Return the title of an entry, a track or a window, followed by its other indices."""
        title = self.shown_title(row) if isinstance(row, Track) else self.title(row.name, [row])
        if "link" in row.index:
            title += f" (link {row.index['link']})"
        place = self.index_beyond_title(row)
        return f"{title}: {place}" if place else title
