"""SQL that reads a column as a policy does, whatever type the database holds it in.

Each reader says which values it can read, and tests only those. Any other value stops the query. A cast
is always inside a CASE, since a database may evaluate both sides of an AND.
"""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import chain
from typing import ClassVar, Literal

from itrplatform import Column
from itrplatform.connectors import MISSING_SPELLINGS
from itrplatform_learners.tree.dialects import Dialect
from itrplatform_learners.tree.fitted import moment, short

_MISSING = sorted({*MISSING_SPELLINGS, "none"})
_YES_NO = (("false", "no"), ("true", "yes"))
_FLAG_WORDS = ((*_YES_NO[0], "f", "n", "off"), (*_YES_NO[1], "t", "y", "on"))
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_FORMS: tuple[Literal["NFC"], Literal["NFD"]] = ("NFC", "NFD")
_DIGITS = string.digits
_STRAY_MARKS = " .,;:!?*_/'\"`"
_CASES = (str, str.lower, str.upper, str.title)
_VISIBLE = f"{string.ascii_letters}{_DIGITS}+-.()<>!*#/_"
_LONG = 1e15
"""From here on, double precision cannot be trusted to tell codes apart."""
_DAY = 86_400


@dataclass(frozen=True)
class Reader:
    column: Column
    sql: Dialect

    wanted: ClassVar[str]
    padding: ClassVar[str] = " \t\n\r"
    words: ClassVar[Sequence[Sequence[str]]] = _FLAG_WORDS

    def readable(self) -> str:
        raise NotImplementedError

    def check(self) -> str:
        """A condition that is false, or else an error."""
        readable, advice = self.readable(), ""
        if self.sql.portable:
            readable = f"{self._present()} AND ({readable})"
            advice = ", or give to_sql a dialect"
        message = f"Column {self.column.name} must hold {self.wanted}. Correct it{advice}"
        return f"CASE WHEN {readable} THEN 0 ELSE {self.sql.fail(self.name, message)} END <> 0"

    def _present(self) -> str:
        """SQLite reads the quoted name of an absent column as a string."""
        name, sql = self.column.name, self.sql
        present = f"coalesce({sql.text(self.name)}, '') <> {sql.string(name)}"
        if name not in self.column.levels and name.lower() not in (*_MISSING, *chain(*_FLAG_WORDS)):
            return present
        # The name is a likely value too. In the other letter case it is still the column to SQLite, if
        # there is one, and to PostgreSQL it is the table of that name.
        other = name.encode().swapcase().decode()
        again = f"(SELECT {sql.text(sql.name(other))} FROM (SELECT 1) AS {sql.name(other)})"
        return f"({present} OR {again} <> {sql.string(other)})"

    @cached_property
    def name(self) -> str:
        return self.sql.name(self.column.name)

    @cached_property
    def text(self) -> str:
        # The databases share no way to write a control character.
        return self.sql.trim(self.sql.text(self.name), " " if self.sql.portable else self.padding)

    @cached_property
    def missing(self) -> str:
        return self.among(f"lower(coalesce({self.text}, ''))", _MISSING)

    @cached_property
    def spells_number(self) -> str:
        text, trim = f"lower({self.text})", self.sql.trim
        exponent = text
        for characters in ("+-", _DIGITS, ".", _DIGITS):
            exponent = trim(exponent, characters, "l")
        return (
            f"({trim(exponent, _DIGITS, 'r')} IN ('', 'e', 'e+', 'e-')"
            f" AND substr({trim(text, '.+-', 'l')}, 1, 1) NOT IN ('', 'e')"
            f" AND substr({text}, length({text})) NOT IN ('e', '+', '-')"
            f" AND substr({text}, 1, 2) NOT IN ('++', '+-', '-+', '--')"
            f" AND replace({text}, '..', '') = {text})"
        )

    @cached_property
    def as_number(self) -> str:
        """The number that the text spells, with yes and no as 1 and 0, or else NULL."""
        text = f"lower({self.text})"
        words = (
            f"WHEN {self.among(text, [str(at), *words, *self.sql.bits[at : at + 1]])} THEN {at}"
            for at, words in enumerate(self.words)
        )
        spelt = f"WHEN {self.spells_number} THEN CAST({self.text} AS {self.sql.double})"
        return f"CASE {' '.join(words)} {spelt} END"

    def among(self, text: str, texts: Iterable[str]) -> str:
        return f"{text} IN ({', '.join(map(self.sql.string, dict.fromkeys(texts)))})"


class Ordered(Reader):
    def compare(self, operator: str, bound: float) -> str:
        raise NotImplementedError

    def within(self, low: float, high: float) -> str:
        if math.isfinite(high):
            return self.compare("<", high)
        return self.compare(">=", low) if math.isfinite(low) else f"NOT {self.missing}"


class Number(Ordered):
    wanted = "finite numbers"

    def readable(self) -> str:
        # MySQL reads 1e999 as the largest finite number.
        finite = f"coalesce(abs({self._value}), 0) < 1.79e308"
        typed = "" if self.sql.portable else f"{self.sql.is_number(self.name)} OR "
        return f"CASE WHEN {typed}{self.missing} OR {self.spells_number} THEN {finite} END"

    def compare(self, operator: str, bound: float) -> str:
        return f"{self._value} {operator} {_double(bound)}"

    @cached_property
    def _value(self) -> str:
        number = self.sql.number(self.name)
        if self.sql.portable:
            return f"CASE WHEN NOT {self.missing} THEN {number} END"
        spelt = f"WHEN NOT {self.missing} THEN CAST({self.text} AS {self.sql.double})"
        return f"CASE WHEN {self.sql.is_number(self.name)} THEN {number} {spelt} END"


class Date(Ordered):
    """By way of ISO text, which every type of date becomes. A moment with no zone is in UTC."""

    wanted = "dates such as 2024-01-31"

    def readable(self) -> str:
        part = self._part
        shapes = ["0000-00-00", *(f"0000-00-00{t}00:00{s}" for t in " T" for s in ("", ":00"))]
        zones = ["", "Z", *(sign + zone for sign in "+-" for zone in ("00", "0000", "00:00"))]
        exists = (
            f"{part(1, 4)} <> '0000' AND {part(6, 2)} BETWEEN '01' AND '12'"
            f" AND {part(9, 2)} BETWEEN '01' AND '31'"
            f" AND {part(6, 5)} NOT IN ('02-30', '02-31', '04-31', '06-31', '09-31', '11-31')"
            f" AND ({part(6, 5)} <> '02-29' OR ({self._integer(part(1, 4))} & 3) = 0)"
            f" AND {part(12, 2)} < '24' AND {part(15, 2)} < '60' AND {part(18, 2)} < '60'"
        )
        shaped = f"{self.among(_shape(part(1, 19)), shapes)} AND {self.among(_shape(self._zone), zones)}"
        return f"CASE WHEN {shaped} THEN {exists} ELSE {self.missing} END"

    def compare(self, operator: str, bound: float) -> str:
        """Only within a day of the bound do the time and the zone matter."""
        at, part = moment(bound), self._part
        before, day, after = (f"'{(at + timedelta(days)).date()}'" for days in (-1, 0, 1))
        date, zone = part(1, 10), f"replace({self._zone}, ':', '')"
        clock = self._seconds(part(12, 2), part(15, 2), part(18, 2))
        offset = self._seconds(f"substr({zone}, 2, 2)", f"substr({zone}, 4, 2)")
        seconds = (
            f"CASE {date} WHEN {before} THEN -{_DAY} WHEN {after} THEN {_DAY} ELSE 0 END + {clock}"
            f" + CASE substr({zone}, 1, 1) WHEN '-' THEN 1 ELSE -1 END * ({offset})"
        )
        return (
            f"CASE WHEN {date} BETWEEN {before} AND {after}"
            f" THEN {seconds} {operator} {round(bound * _DAY) % _DAY}"
            f" WHEN {part(8, 1)} = '-' THEN {date} {operator} {day} END"
        )

    @cached_property
    def _zone(self) -> str:
        return self.sql.trim(f"substr({self.text}, 20)", f".{_DIGITS}", "l")

    def _part(self, start: int, length: int) -> str:
        return f"substr({self.text}, {start}, {length})"

    def _integer(self, digits: str) -> str:
        return f"CAST(coalesce(nullif({digits}, ''), '0') AS {self.sql.integer})"

    def _seconds(self, *parts: str) -> str:
        return " + ".join(f"{self._integer(part)} * {60 ** (2 - at)}" for at, part in enumerate(parts))


class Discrete(Reader):
    def one_of(self, levels: Sequence[int]) -> str:
        raise NotImplementedError


class Flag(Discrete):
    wanted = "yes or no"

    def readable(self) -> str:
        return f"{self.one_of([0, 1])} OR {self.missing}"

    def one_of(self, levels: Sequence[int]) -> str:
        return f"{self.as_number} IN ({', '.join(map(str, levels))})"


class Permission(Flag):
    wanted = "yes or no in every row"

    def readable(self) -> str:
        return self.one_of([0, 1])


@dataclass(frozen=True)
class Category(Discrete):
    """A value is the level with its text or, failing that, with its number or nearly its spelling."""

    tested: Sequence[int]

    wanted = "categories as they were spelt in training"
    padding = _WHITESPACE
    words: ClassVar[Sequence[Sequence[str]]] = _YES_NO

    def readable(self) -> str:
        doubts = [*self._doubts_about_text(), *self._doubts_about_numbers()]
        return f"NOT coalesce({' OR '.join(doubts)}, 1 = 0)" if doubts else "1 = 1"

    def one_of(self, levels: Sequence[int]) -> str:
        test = self._spelt_as(levels)
        if slips := self._slips_of(levels):
            test = f"({test} OR {slips})"
        if numbered := [at for at in levels if at in self._numbers and at not in self._ambiguous]:
            test = f"({test} OR ({self._goes_by_number()} AND {self._equals(numbered)}))"
        return test

    def _spelt_as(self, levels: Iterable[int]) -> str:
        return self.among(self._spaced, self._spellings(levels))

    def _slips_of(self, levels: Iterable[int]) -> str:
        """Whether the value is one of the levels in another letter case, or with punctuation after it."""
        loose = [level.rstrip(_STRAY_MARKS).casefold() for level in self.column.levels]
        meant = [at for at in levels if loose[at] not in MISSING_SPELLINGS and loose.index(loose[at]) == at]
        if not meant or self.column.kind == "arm":
            return ""
        # Some databases lower only ASCII letters.
        cases = (case(text.rstrip(_STRAY_MARKS)) for text in self._spellings(meant) for case in _CASES)
        lowered = ", ".join(f"lower({self.sql.text(self.sql.string(each))})" for each in dict.fromkeys(cases))
        test = f"lower({self.sql.trim(self._spaced, _STRAY_MARKS, 'r')}) IN ({lowered})"
        twins = [at for at, text in enumerate(loose) if at not in meant and loose.index(text) in meant]
        return f"({test} AND NOT {self._spelt_as(twins)})" if twins else test

    def _goes_by_number(self) -> str:
        # 1234 may be the code 01234 that lost its zero, but 001234 is another code.
        return f"(NOT {self._digits} OR {self.text} = '0' OR substr({self.text}, 1, 1) <> '0')"

    def _doubts_about_text(self) -> Iterator[str]:
        text, levels = self._spaced, self.column.levels
        accented = filter(unicodedata.decomposition, "".join(levels[at] for at in self.tested))
        if marks := set(filter(unicodedata.combining, unicodedata.normalize("NFD", "".join(accented)))):
            # Accents that are partly composed. Not every database can normalize them.
            known = self._spelt_as(at for at, level in enumerate(levels) if not level.isascii())
            yield f"({self._contains(text, sorted(marks))} AND NOT {known})"
        if self.sql.portable:
            # A collation that ignores case or accents.
            yield self.among(f"(substr({text}, 1, 0) || 'e')", "Eé")
            # A level beside a character that may be white space.
            ends = self.sql.trim(f"substr({text}, 1, 1) || substr({text}, length({text}))", _VISIBLE)
            odd = [at for at, level in enumerate(levels) if (level[:1] + level[-1:]).strip(_VISIBLE)]
            spellings = (each.rstrip(_STRAY_MARKS) or each for each in self._spellings(self.tested))
            cases = [case(each).encode().lower().decode() for each in spellings for case in _CASES]
            holds = self._contains(f"lower({text})", dict.fromkeys([*cases, *map(str.lower, cases)]))
            if self._numbers.keys() & self.tested:
                holds = f"({holds} OR {self._contains(f'lower({text})', chain(_DIGITS, *_YES_NO))})"
            yield f"({ends} <> '' AND NOT {self._spelt_as([*self.tested, *odd])} AND {holds})"

    def _doubts_about_numbers(self) -> Iterator[str]:
        typed, tested = self.sql.is_number(self.name), self._numbers.keys() & self.tested
        wanted = {self._numbers[at] for at in tested}
        if twins := [at for at in sorted(self._ambiguous) if self._numbers[at] in wanted]:
            # The number 1.1 may have been either of the levels 1.1 and 1.10.
            respelt = f"{typed} AND NOT {self._spelt_as(twins)}" if self._respelt(twins) else "1 = 0"
            doubt = f"CASE WHEN {self._digits} THEN {respelt} ELSE {typed} OR NOT {self._spelt_as(twins)} END"
            yield f"({self._equals(twins)} AND {doubt})"

    @cached_property
    def _spaced(self) -> str:
        if any(" " in level for level in self.column.levels):
            return f"replace({self.text}, {self.sql.string(chr(0xA0))}, ' ')"
        return self.text

    @cached_property
    def _digits(self) -> str:
        return f"{self.sql.trim(self.text, _DIGITS)} = ''"

    @cached_property
    def _numbers(self) -> dict[int, float]:
        """Of the levels that have one, by position."""
        words = {word: float(at) for at, each in enumerate(self.words) for word in each}
        numbers = (
            float(level) if _NUMBER.fullmatch(level) else words.get(level.lower(), math.nan)
            for level in self.column.levels
        )
        return {at: number for at, number in enumerate(numbers) if math.isfinite(number)}

    @cached_property
    def _ambiguous(self) -> set[int]:
        """The levels that their number does not identify."""
        counts = Counter(self._numbers.values())
        return {at for at, number in self._numbers.items() if counts[number] > 1 or abs(number) >= _LONG}

    def _respelt(self, levels: Iterable[int]) -> list[int]:
        """Those that are whole numbers, but are not spelt as their plain digits."""
        whole = (at for at in levels if self._numbers[at].is_integer() and self._numbers[at] >= 0)
        return [at for at in whole if not re.fullmatch(r"0|[1-9]\d*", self.column.levels[at])]

    def _spellings(self, levels: Iterable[int]) -> list[str]:
        forms = (unicodedata.normalize(form, self.column.levels[at]) for at in levels for form in _FORMS)
        return list(dict.fromkeys(forms))

    def _equals(self, levels: Iterable[int]) -> str:
        return f"{self.as_number} IN ({', '.join(_double(self._numbers[at]) for at in levels)})"

    def _contains(self, text: str, parts: Iterable[str]) -> str:
        found = (f"replace({text}, {self.sql.string(part)}, '') <> {text}" for part in parts)
        return f"({' OR '.join(found)})"


class EarlierArm(Category):
    """Unlike a category, it is in any letter case, and never unseen."""

    wanted = "an arm of its stage in every row"
    words = _FLAG_WORDS

    def readable(self) -> str:
        return self.one_of(range(len(self.column.levels)))

    def _spelt_as(self, levels: Iterable[int]) -> str:
        spellings = (f"lower({self.sql.text(self.sql.string(each))})" for each in self._spellings(levels))
        return f"lower({self._spaced}) IN ({', '.join(spellings)})"

    def _goes_by_number(self) -> str:
        return "1 = 1"


def _double(number: float) -> str:
    """With an exponent, since a plain fraction is a decimal, which may compare in another precision."""
    text = repr(short(number))
    return f"{text}e0" if "." in text and "e" not in text else text


def _shape(text: str) -> str:
    """The text with each digit as 0."""
    for digit in _DIGITS[1:]:
        text = f"replace({text}, '{digit}', '0')"
    return text
