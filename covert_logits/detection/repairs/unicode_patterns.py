"""Patterns that name Unicode's properties, which `re` can't."""

import re
from typing import cast

import regex  # type: ignore[import-untyped, unused-ignore]


def unicode_pattern(source: str) -> re.Pattern[str]:
    """Classes may be nested, and combined with `--` and `&&`."""
    return cast(re.Pattern[str], regex.compile(source, regex.VERSION1))
