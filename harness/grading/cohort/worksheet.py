"""Fills in Moodle's grading worksheet. Its headings are in the site's language, so cells show the columns."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import UsageError
from harness.base.text import decode, read_bytes
from harness.grading.cohort.hand_in import HandIn, some_of

MAX_BYTES = 64_000_000  # it may hold every student's online text
_IDENTIFIER = re.compile(r"\s*[^\d\s@.,+-][^\d@]*(?P<id>[0-9]+)\s*")  # Participant 12
_NUMBER = re.compile(r"\s*-?[0-9]+(?:[.,][0-9]+)?\s*")
_UNICODE = "utf-8-sig"
# What Excel's plain "CSV" is written in, by the computer's language.
_CODE_PAGES = (
    *(f"cp{n}" for n in (1252, 1250, 1251, *range(1253, 1259), 874, 932, 936, 949, 950)),
    "mac_roman",
)
_AGAIN = 'Get it with "Download grading worksheet" in Moodle, and keep its columns.'


@dataclass(frozen=True)
class Worksheet:
    """The teacher's file, and where things are in it."""

    name: str
    encoding: str  # to write it in
    heading: list[str]
    rows: list[list[str]]
    identifier: int
    grade: int
    maximum: str  # as written; empty if the file has none

    def points(self, otherwise: float) -> float:
        return _number(self.maximum) if self.maximum else otherwise

    def owners(self, hand_ins: Sequence[HandIn]) -> dict[int, str]:
        """The submission that each row gets its grade from. A row that two could claim has none."""
        by_id, by_group = defaultdict(list), defaultdict(set)
        for number, row in enumerate(self.rows):
            by_id[_IDENTIFIER.sub(r"\g<id>", row[self.identifier])].append(number)
            for cell in self._cells(row, "group", self.identifier + 2, self.grade):
                by_group[_as_in_file_name(cell)].add(number)
        claims = defaultdict(list)
        for hand_in in (each for each in hand_ins if each.platform == "moodle"):
            who = hand_in.submitters[0]
            # A team's number is its group's id, which may also be the id of some other participant.
            own = {n for n in by_id[who.platform_id] if self._is_called(self.rows[n], who.name)}
            for number in (who.name and by_group[_as_in_file_name(who.name)]) or own:
                claims[number].append(hand_in.name)
        return {number: names[0] for number, names in claims.items() if len(names) == 1}

    def changes(self, number: int, points: float | None) -> bool:
        """Whether uploading these points would replace another grade."""
        old = self.rows[number][self.grade]
        return points is not None and bool(_NUMBER.fullmatch(old)) and _number(old) != points

    def filled(self, grades: Mapping[int, float | None]) -> bytes:
        """With commas, which Moodle's upload expects. Rows that are not in `grades` stay as they are."""
        rows = [list(row) for row in self.rows]
        for number, points in grades.items():
            text = "" if points is None else f"{points:.2f}"
            rows[number][self.grade] = text.replace(".", ",") if "," in self.maximum else text
        stream = io.StringIO()
        csv.writer(stream).writerows([self.heading, *rows])
        return stream.getvalue().encode(self.encoding)

    def _cells(self, row: list[str], title: str, start: int, stop: int) -> list[str]:
        """Under that heading on an English site, and otherwise where Moodle puts it."""
        titles = _titles(self.heading)
        if "full name" not in titles:
            return row[start:stop]
        return [cell for own, cell in zip(titles, row, strict=False) if own == title]

    def _is_called(self, row: list[str], name: str) -> bool:
        """Sites order and spell names in more than one way, and blind marking has only "Participant"."""
        shown = [
            row[self.identifier],
            *self._cells(row, "full name", self.identifier + 1, self.identifier + 2),
        ]
        return bool(_words(name) & _words(" ".join(shown))) or _as_in_file_name(name) in map(
            _as_in_file_name, shown
        )


def read_worksheet(path: Path, hand_ins: Sequence[HandIn]) -> Worksheet:
    data = read_bytes(path, MAX_BYTES)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f'{path} is not a CSV file. Save the worksheet as "CSV UTF-8".')
    text, encoding = _decoded(data, [who.name for each in hand_ins for who in each.submitters])
    csv.field_size_limit(MAX_BYTES)
    tables = (list(csv.reader(io.StringIO(text, newline=""), delimiter=mark)) for mark in ",;\t:|")
    found = max((part for table in tables for part in _participants(table)), key=_size, default=None)
    if not found:
        raise UsageError(f'{path} has no column of identifiers such as "Participant 12". {_AGAIN}')
    heading, rows, identifier = found
    rows = [row + [""] * (len(heading) - len(row)) for row in rows]
    listed = [row for row in rows if _IDENTIFIER.fullmatch(row[identifier])]
    grade, maximum = _grade_columns(heading, listed, path)
    return Worksheet(
        path.name, encoding, heading, rows, identifier, grade, "" if maximum is None else listed[0][maximum]
    )


def check_matches(worksheet: Worksheet, hand_ins: Sequence[HandIn]) -> Iterator[str]:
    """Notices of who is left without a grade. Raises UsageError if everyone is."""
    if not (matched := set(worksheet.owners(hand_ins).values())):
        raise UsageError(
            f"No submission has a row in {worksheet.name}: {some_of(each.name for each in hand_ins)}. "
            "Download the submissions and the worksheet from one Moodle assignment, and keep their names."
        )
    if worksheet.encoding != _UNICODE:
        yield (
            f"{worksheet.name} is not in UTF-8, and its copy keeps its encoding. Choose that in Moodle's "
            "upload form, or use the worksheet as it was downloaded."
        )
    if others := [each.name for each in hand_ins if each.name not in matched]:
        yield (
            f"These have no row of their own in {worksheet.name}, so enter their points from grades.csv: "
            f"{', '.join(others)}."
        )


def _decoded(data: bytes, names: list[str]) -> tuple[str, str]:
    """The text, and the encoding to write it in. A code page is known only if it spells students' names."""
    if b"\0" in data or data.decode(errors="ignore").encode() == data:
        return decode(data), _UNICODE
    accented = {
        unicodedata.normalize("NFC", word) for name in names for word in name.split() if not word.isascii()
    }
    texts = {page: text for page in _CODE_PAGES if "\ufffd" not in (text := data.decode(page, "replace"))}
    spelt = {page: sum(word in text for word in accented) for page, text in texts.items()}
    best = [page for page in texts if spelt[page] == max(spelt.values())]
    is_known = spelt[best[0]] > 0 and len({texts[page] for page in best}) == 1
    return texts[best[0]], _UNICODE if is_known else best[0]


def _participants(table: list[list[str]]) -> Iterator[tuple[list[str], list[list[str]], int]]:
    """The heading, the rows under it, and the identifiers' column. A title may lie above."""
    rows = [row for row in table if any(cell.strip() for cell in row)]
    for at in range(min(len(rows) - 1, 10)):
        heading, first = rows[at], rows[at + 1]
        if sum(bool(cell.strip()) for cell in heading) < 3:
            continue
        for column, (title, cell) in enumerate(zip(heading, first, strict=False)):
            is_other = "identifier" in _titles(heading) and _titles([title]) != ["identifier"]
            if _IDENTIFIER.fullmatch(cell) and not _IDENTIFIER.fullmatch(title) and not is_other:
                yield heading, rows[at + 1 :], column
                return


def _size(found: tuple[list[str], list[list[str]], int]) -> int:
    return len(found[0])


def _grade_columns(heading: list[str], rows: list[list[str]], path: Path) -> tuple[int, int | None]:
    """The grade's and the maximum's. Moodle puts them side by side, and a column of words after them."""
    columns = [[row[at].strip() for row in rows] for at in range(len(heading))]

    def is_maximum(at: int) -> bool:
        numbers = {_number(cell) if _NUMBER.fullmatch(cell) else 0 for cell in columns[at]}
        return len(numbers) == 1 and min(numbers) > 0

    titles = _titles(heading)
    if "grade" in titles and "maximum grade" in titles and is_maximum(titles.index("maximum grade")):
        return titles.index("grade"), titles.index("maximum grade")
    fitting = [
        at
        for at in range(2, len(heading))
        if is_maximum(at)
        and all(cell in ("", "-") or _NUMBER.fullmatch(cell) for cell in columns[at - 1])
        and not any(_NUMBER.fullmatch(cell) for column in columns[at + 1 : at + 2] for cell in column)
    ]
    if len(fitting) == 1:
        return fitting[0] - 1, fitting[0]
    if fitting:
        unclear = some_of(heading[at - 1] for at in fitting)
        raise UsageError(f"{path}: any of the columns {unclear} could hold the grade. Remove the others.")
    if "grade" in titles and not {"scale", "maximum grade"} & set(titles):
        return titles.index("grade"), None
    raise UsageError(
        f"{path} has no column of grades beside one with the maximum grade. The assignment must be graded in "
        f"points, not on a scale. {_AGAIN}"
    )


def _titles(heading: list[str]) -> list[str]:
    return [title.strip().casefold() for title in heading]


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _as_in_file_name(text: str) -> str:
    """Moodle drops what a file's name cannot hold, and macOS takes accents apart."""
    kept = re.sub(r"""&?amp;|[&<>"`|':\\/]""", "", unicodedata.normalize("NFC", text).replace("_", " "))
    return " ".join(kept.split())


def _words(text: str) -> set[str]:
    parts = unicodedata.normalize("NFKD", _as_in_file_name(text).casefold())
    return set(re.findall(r"[^\W\d]{2,}", "".join(c for c in parts if not unicodedata.combining(c))))
