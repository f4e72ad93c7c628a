"""Turns row numbers of /names, /phases and /stacks into text."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ._file import Column, File, ProfileError

# Column, the tree that it points into, and what separates the levels of a path.
TREES = {"phase": ("phases", "/"), "stack": ("stacks", ";")}


class Labels:
    """Text by row number. Rows may share a text, and -1 is missing."""

    def __init__(self, texts: Sequence[str] | Column, where: str) -> None:
        codes, categories = pd.factorize(np.asarray(texts, object))
        self._codes = np.append(codes, -1)
        self._type = pd.CategoricalDtype(categories)
        self._where = where

    def of(self, rows: Column) -> pd.Categorical:
        if len(rows) and not -1 <= rows.min() <= rows.max() < len(self._codes) - 1:
            raise ProfileError(f"{self._where} lacks a row that another table refers to")
        return pd.Categorical.from_codes(self._codes[rows], dtype=self._type)


class Names:
    def __init__(self, file: File) -> None:
        self._file = file
        self._labels: dict[str, Labels] = {}

    def resolve(self, table: str, column: str, rows: Column) -> dict[str, pd.Categorical | Column]:
        """The columns that replace one stored column."""
        if column in TREES:
            return {column: self.paths(column).of(rows)}
        if column == "file" and rows.dtype.kind == "i":
            return {column: self._detail("text").of(rows)}
        if column != "name" or rows.dtype.kind != "i":
            return {column: rows}
        details = ("unit" if table == "metrics" else "category", "domain")
        return {"name": self._detail("text").of(rows),
                **{detail: self._detail(detail).of(rows) for detail in details}}

    def _stored(self, table: str, column: str) -> Column:
        present = column in self._file.tables.get(table, [])
        return self._file.read(table, column) if present else np.empty(0, np.int32)

    def _detail(self, column: str) -> Labels:
        if column not in self._labels:
            self._labels[column] = Labels(self._stored("names", column),
                                          f"{self._file.path} is damaged: /names")
        return self._labels[column]

    def paths(self, column: str) -> Labels:
        if column not in self._labels:
            table, separator = TREES[column]
            where = f"{self._file.path} is damaged: /{table}"
            texts = list(self._detail("text").of(self._stored(table, "name")).astype(str))
            parents = self._stored(table, "parent").tolist()
            self._labels[column] = Labels(_paths(texts, parents, separator, where), where)
        return self._labels[column]


def _paths(texts: list[str], parents: list[int], separator: str, where: str) -> list[str]:
    paths: dict[int, str] = {}
    for leaf in range(len(texts)):
        chain: list[int] = []
        row = leaf
        while row >= 0 and row not in paths:
            if row >= len(texts) or len(chain) == len(texts):
                raise ProfileError(f"{where} is not a tree")
            chain.append(row)
            row = parents[row]
        for child in reversed(chain):
            paths[child] = texts[child] if row < 0 else paths[row] + separator + texts[child]
            row = child
    return [paths[row] for row in range(len(texts))]
