"""Two runs as one tree. The other run is `before`, and the run in question is `after`."""

from itertools import groupby

from hushtrace.queries.alignment import Node
from hushtrace.queries.diff import Comparison
from hushtrace.queries.outline import Keys, Row, folded, in_blocks

_STRETCH = 4
"""Fewer equal siblings than this are shown as they are."""


def aligned(comparison: Comparison) -> tuple[Row, Row | None]:
    """The root, and the row of the first divergence."""
    keys, rows, first = Keys(), dict[Node, Row](), None

    def row_of(after: Node | None, before: Node | None) -> Row:
        node = after or before
        assert node
        row = Row(keys(node.span), node.span)
        row.after, row.before = after.span if after else None, before.span if before else None
        rows.update({side: row for side in (after, before) if side})
        return row

    def attach(node: Node) -> None:
        if node.parent:
            rows[node].parent = rows[node.parent]
            rows[node.parent].children.append(rows[node])

    nodes = []
    for after, before, difference in comparison.pairs:
        row, node = row_of(after, before), after or before
        assert node
        nodes.append(node)
        if difference and difference is comparison.diff.first_divergence:
            first = row
        if difference and (difference.weight != "incidental" or row is first):
            row.difference, row.stop = difference, True
        alone = [] if after and before else list(node.children)
        for below in alone:
            row_of(below if after else None, None if after else below)
            nodes.append(below)
            alone.extend(below.children)
    # A span may be paired after its children, so none is attached until all have rows.
    for node in nodes:
        attach(node)
    root = rows[nodes[0]].path()[0]
    _fold_equal(root)
    in_blocks(root)
    return root, first


def _fold_equal(root: Row) -> None:
    unequal: set[Row] = set()
    for row in reversed(list(root.walk())):
        if row.stop or not (row.before and row.after) or not unequal.isdisjoint(row.children):
            unequal.add(row)
            children: list[Row] = []
            for differs, group in groupby(row.children, unequal.__contains__):
                stretch = list(group)
                # The last one stays in view, as what led to the difference.
                fold = not differs and len(stretch) > _STRETCH
                children += [folded("same", stretch[:-1]), stretch[-1]] if fold else stretch
            row.adopt(children)
