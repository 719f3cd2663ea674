"""How each database spells the few things that a policy tree needs."""

from collections.abc import Callable
from itertools import groupby

from itrplatform import ItrError


class Dialect:
    """What SQLite and PostgreSQL share. MySQL has no cast to TEXT, so it refuses all of this."""

    integer = "INTEGER"
    double = "DOUBLE PRECISION"
    bits: tuple[str, ...] = ()
    """How a bit that is off and one that is on read as text, unless as 0 and 1."""

    @property
    def portable(self) -> bool:
        return type(self) is Dialect

    def name(self, name: str) -> str:
        return _quoted(name, '"')

    def string(self, text: str) -> str:
        return _quoted(text, "'")

    def text(self, column: str) -> str:
        """The column as text that equals only the very same characters."""
        return f"CAST({column} AS TEXT)"

    def trim(self, text: str, characters: str, side: str = "") -> str:
        """`side` is "l", "r" or neither."""
        return f"{side}trim({text}, {self.string(characters)})"

    def is_number(self, column: str) -> str:
        """True if the value has a numeric type. Here only in SQLite, which sorts numbers before all text."""
        return f"(coalesce({column}, {column}) < '0' AND {self.text(column)} >= '0')"

    def number(self, column: str) -> str:
        """A value of a numeric type in double precision, with NULL for NaN."""
        return f"CAST({column} AS {self.double})"

    def fail(self, column: str, message: str) -> str:
        """An integer whose evaluation is an error. It names the column, so that no planner runs it early."""
        # SQLite casts any words to 0, and then overflows.
        words = f"{self.string(message)} || coalesce(substr({self.text(column)}, 1, 0), '')"
        return f"abs(CAST({words} AS INTEGER) - 9223372036854775807 - 1)"


class SQLite(Dialect):
    def name(self, name: str) -> str:
        # In double quotes, the name of an absent column is a string.
        return _quoted(name, "`")

    def string(self, text: str) -> str:
        return _spelt_out(text, lambda run: f"char({','.join(str(ord(each)) for each in run)})")

    def is_number(self, column: str) -> str:
        return f"typeof({column}) IN ('integer', 'real')"

    def fail(self, column: str, message: str) -> str:
        return f"json_extract('0', {self.string(message)})"


class PostgreSQL(Dialect):
    def string(self, text: str) -> str:
        if text.isprintable() and "\\" not in text:
            return super().string(text)
        # This form means the same whatever `standard_conforming_strings` is.
        return "E" + super().string(text.encode("unicode_escape").decode().replace("\\x", "\\u00"))

    def text(self, column: str) -> str:
        return f'CAST({column} AS TEXT) COLLATE "C"'

    def is_number(self, column: str) -> str:
        return f"pg_typeof({column}) = ANY(CAST('{{int2,int4,int8,float4,float8,numeric}}' AS regtype[]))"

    def number(self, column: str) -> str:
        return f"nullif({super().number(column)}, 'NaN')"

    def fail(self, column: str, message: str) -> str:
        return f"CAST(concat({self.string(message)}, left({self.text(column)}, 0)) AS INTEGER)"


class DuckDB(Dialect):
    def string(self, text: str) -> str:
        return _spelt_out(text, lambda run: " || ".join(f"chr({ord(each)})" for each in run))

    def text(self, column: str) -> str:
        return f'CAST({column} AS TEXT) COLLATE "binary"'

    def is_number(self, column: str) -> str:
        return f"typeof({column}) ~ '[A-Z]*INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*[)]'"

    def number(self, column: str) -> str:
        # A wide decimal is rounded to the nearest double only by way of text.
        return (
            f"CASE WHEN typeof({column}) ~ 'DECIMAL.*' THEN {super().number(self.text(column))} "
            f"ELSE nullif({super().number(column)}, 'NaN') END"
        )

    def fail(self, column: str, message: str) -> str:
        return f"error({self.string(message)})"


class MySQL(Dialect):
    """It means the same under ANSI_QUOTES and NO_BACKSLASH_ESCAPES, and in any character set."""

    integer = "SIGNED"
    double = "DOUBLE"
    bits = ("\0", "\1")

    def name(self, name: str) -> str:
        return _quoted(name, "`")

    def string(self, text: str) -> str:
        if text.isascii() and text.isprintable() and "\\" not in text:
            return super().string(text)
        return f"_utf8mb4 X'{text.encode().hex()}'"

    def text(self, column: str) -> str:
        return f"CONVERT({column} USING utf8mb4) COLLATE utf8mb4_0900_bin"

    def trim(self, text: str, characters: str, side: str = "") -> str:
        left, right = f"^[{characters}]+", f"[{characters}]+$"
        pattern = {"l": left, "r": right, "": f"{left}|{right}"}[side]
        return f"regexp_replace({text}, {self.string(pattern)}, '')"

    def is_number(self, column: str) -> str:
        kind = f"json_type(json_extract(json_array({column}), '$[0]'))"
        return f"{kind} IN ('INTEGER', 'UNSIGNED INTEGER', 'DOUBLE', 'DECIMAL')"

    def fail(self, column: str, message: str) -> str:
        # Most of MySQL's functions only warn.
        return f"length(uuid_to_bin(concat({self.string(message)}, repeat('.', {column} IS NULL))))"


_DIALECTS = {"sqlite": SQLite, "postgresql": PostgreSQL, "mysql": MySQL, "duckdb": DuckDB}


def find_dialect(name: str | None) -> Dialect:
    if name is None:
        return Dialect()
    # A driver, as in postgresql+psycopg, makes no difference to the text.
    if (database := str(name).partition("+")[0]) not in _DIALECTS:
        raise ItrError.unknown("SQL dialect", name, _DIALECTS)
    return _DIALECTS[database]()


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _spelt_out(text: str, by_code: Callable[[str], str]) -> str:
    """A string whose invisible characters survive an editor or a file in text mode."""
    runs = [(visible, "".join(run)) for visible, run in groupby(text, str.isprintable)]
    return " || ".join(_quoted(run, "'") if visible else by_code(run) for visible, run in runs) or "''"
