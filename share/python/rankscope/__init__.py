"""Reads rankscope profiles as pandas DataFrames.

    with rankscope.open("profile.h5") as profile:
        totals = profile["summary"]
        second = profile.timeline(start_ns=1e9, end_ns=2e9, ranks=[0, 1])
"""

from __future__ import annotations

import os

from ._file import ProfileError
from ._profile import PartialProfileWarning, Profile

__version__ = "0.1.0"
__all__ = ["PartialProfileWarning", "Profile", "ProfileError", "open"]


def open(path: str | os.PathLike[str]) -> Profile:
    """Opens a profile. Raises ProfileError if it is damaged, foreign or too new."""
    return Profile(path)
