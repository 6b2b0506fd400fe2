"""Two texts side by side, with matching lines level."""

from difflib import SequenceMatcher
from itertools import zip_longest

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.reports.words import plain

PIPED_WIDTH = 250  # room for two whole lines


def print_beside(name: str, source: str, reference: str) -> None:
    left, right = (plain(text.expandtabs(4)).rstrip().split("\n") for text in (source, reference))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for heading in (plain(name), " ", "reference"):
        table.add_column(Text(heading), overflow="fold", no_wrap=heading == " ")
    for tag, start, end, other_start, other_end in SequenceMatcher(None, left, right).get_opcodes():
        for mine, ours in zip_longest(left[start:end], right[other_start:other_end]):
            mark = " " if tag == "equal" else ">" if mine is None else "<" if ours is None else "|"
            table.add_row(Text(mine or ""), mark, Text(ours or ""), style="dim" if tag == "equal" else "")
    Console(width=None if Console().is_terminal else PIPED_WIDTH).print(table)
