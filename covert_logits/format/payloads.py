"""Payloads as people write them: in flags, request bodies and lists."""

import re
from contextlib import suppress
from decimal import Decimal

from ..errors import PayloadError

_DECIMAL = re.compile(r"\d{1,99}(\.\d{1,99})?(e\+?\d\d?)?", re.IGNORECASE)


def parse_payload(text: str, source: str) -> int:
    """A decimal or 0x number. `source` names it in the error, which quotes nothing."""
    with suppress(ValueError):
        if (value := int(text, 0)) >= 0:
            return value
    # Spreadsheets write 12.0 or 1.2e+01. That is exact unless digits were dropped, as in 1e+01.
    number = Decimal(text) if _DECIMAL.fullmatch(text.strip()) else None
    if number is None or number != int(number) or int(number.as_tuple().exponent) > 0:
        raise PayloadError(
            f"{source} is not a decimal or 0x number from 0 up, with all its digits."
        )
    return int(number)
