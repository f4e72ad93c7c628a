"""An open profile."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ._file import Column, File
from ._names import TREES, Names
from ._selection import Selection

_BATCH_ROWS = 1 << 20
_JSON_ATTRIBUTES = ("options", "tags", "versions", "hardware")
_FIRST_COLUMNS = ("start_ns", "time_ns", "duration_ns", "end_ns", "node", "rank", "source", "dest",
                  "track", "text", "name", "phase")


class PartialProfileWarning(UserWarning):
    """Events, a rank or a node are missing from the file. Its `notes` table says which."""


class Profile:
    """The tables of one file. Nothing is read until it is asked for.

    Attributes:
        path: the file.
        attrs: the file's attributes, such as `status` and `epoch_unix_ns`.
        run: what was run and how it ended; `options`, `tags`, `versions` and `hardware` are dicts.
        tables: the names of the tables in this file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self._file = File(self.path)
        self._names = Names(self._file)
        self.tables = tuple(sorted(self._file.tables))
        self.attrs: dict[str, Any] = self._file.attributes("/")
        self.run: dict[str, Any] = self._file.attributes("run")
        for key in self.run.keys() & _JSON_ATTRIBUTES:
            with contextlib.suppress(ValueError, TypeError):  # It stays as it was stored.
                self.run[key] = json.loads(self.run[key])
        if self.attrs.get("status") == "partial":
            warnings.warn(f"{self.path} is partial: its 'notes' table says what is missing",
                          PartialProfileWarning, stacklevel=3)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Profile:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (f"<rankscope.Profile {self.path!r}: {self.run.get('name')!r}, "
                f"{self.run.get('outcome')}, {self.attrs.get('status')}>")

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __getitem__(self, table: str) -> pd.DataFrame:
        """A whole table, with names resolved."""
        return self.table(table)

    def timeline(self, *, start_ns: float | None = None, end_ns: float | None = None,
                 ranks: int | Iterable[int] | None = None, columns: Sequence[str] | None = None,
                 resolve: bool = True) -> pd.DataFrame:
        """The same as `table("timeline", ...)`."""
        return self.table("timeline", start_ns=start_ns, end_ns=end_ns, ranks=ranks,
                          columns=columns, resolve=resolve)

    def table(self, table: str, *, start_ns: float | None = None, end_ns: float | None = None,
              ranks: int | Iterable[int] | None = None, columns: Sequence[str] | None = None,
              resolve: bool = True) -> pd.DataFrame:
        """Rows of a table, indexed by their row number in the file.

        Args:
            start_ns, end_ns: keep the rows that overlap this window, uncut.
            ranks: keep these ranks' rows. A message belongs to both of its ends.
            columns: the stored columns to read; all by default.
            resolve: give `name`, `file`, `phase` and `stack` as text rather than as row numbers.
        """
        table, columns = self._checked(table, columns)
        selection = Selection(self._file, table, start_ns, end_ns, ranks)
        parts = list(self._selected(table, columns, selection, _BATCH_ROWS))
        parts = parts or [(np.empty(0, np.int64), {
            name: self._file.read(table, name, slice(0, 0)) for name in columns})]
        # Popping frees each column's pieces as soon as they are joined.
        stored = {name: np.concatenate([part.pop(name) for _, part in parts]) for name in columns}
        return self._frame(table, np.concatenate([rows for rows, _ in parts]), stored, resolve)

    def batches(self, table: str, *, start_ns: float | None = None, end_ns: float | None = None,
                ranks: int | Iterable[int] | None = None, columns: Sequence[str] | None = None,
                resolve: bool = True, rows: int = _BATCH_ROWS) -> Iterator[pd.DataFrame]:
        """What `table` gives, at most `rows` rows at a time, for tables larger than memory."""
        if rows < 1:
            raise ValueError(f"rows must be at least 1, not {rows}")
        table, columns = self._checked(table, columns)
        selection = Selection(self._file, table, start_ns, end_ns, ranks)
        return (self._frame(table, numbers, stored, resolve)
                for numbers, stored in self._selected(table, columns, selection, rows))

    def _checked(self, table: str, columns: Sequence[str] | None) -> tuple[str, list[str]]:
        table = table.strip("/")
        if table not in self.tables:
            raise KeyError(f"{self.path} has no table {table!r}, only {', '.join(self.tables)}")
        stored = self._file.tables[table]
        if columns is None:
            first = [name for name in _FIRST_COLUMNS if name in stored]
            return table, first + [name for name in stored if name not in first]
        wanted = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
        for name in wanted:
            if name not in stored:
                raise KeyError(f"/{table} has no column {name!r}, only {', '.join(stored)}")
        return table, wanted

    def _selected(self, table: str, columns: list[str], selection: Selection,
                  most_rows: int) -> Iterator[tuple[Column, dict[str, Column]]]:
        for rows in selection.slices(most_rows):
            column = functools.cache(functools.partial(self._file.read, table, rows=rows))
            keep = selection.mask(rows, column)
            if keep.any():
                picked: slice | Column = slice(None) if keep.all() else keep
                yield (rows.start + np.flatnonzero(keep),
                       {name: column(name)[picked] for name in columns})

    def _frame(self, table: str, rows: Column, stored: dict[str, Column],
               resolve: bool) -> pd.DataFrame:
        columns: dict[str, Any] = {} if resolve else stored
        if resolve:
            for name, values in stored.items():
                columns.update(self._names.resolve(table, name, values))
            for column, (tree, _) in TREES.items():
                if table == tree:
                    columns["path"] = self._names.paths(column).of(rows)
        return pd.DataFrame(columns, index=pd.Index(rows, name="row"), copy=False)
