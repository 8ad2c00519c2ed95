"""Tables for a terminal."""

from collections.abc import Sequence

from tabulate import tabulate


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Return a Markdown table. The first column is aligned left, and the others right.

    Floats get one decimal. Strings are never parsed as numbers, so a name such as `007` is unchanged.
    """
    cells = [[f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    alignments = ["left", *["right"] * (len(header) - 1)] if rows else None
    return tabulate(cells, header, tablefmt="github", disable_numparse=True, colalign=alignments)
