"""How many texts a token may have searched in any one minute."""

import math
import time
from http import HTTPStatus

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from .caps import Caps
from .failures import Refusal
from .roles import Role, User


class RateLimit:
    def __init__(self, caps: Caps) -> None:
        for_checkers = min(caps.checker_texts_a_minute, caps.texts_a_minute)
        self._limits = {
            Role.INVESTIGATOR: RateLimitItemPerMinute(caps.texts_a_minute),
            Role.CHECKER: RateLimitItemPerMinute(for_checkers),
        }
        self._window = MovingWindowRateLimiter(MemoryStorage())

    def charge(self, user: User, texts: int = 1, paid: int = 0) -> None:
        """Count a request's texts, of which `paid` are counted already, or refuse them all."""
        limit, due = self._limits[user.role], texts - paid
        if due <= 0 or self._window.hit(limit, user.name, cost=due):
            return
        wait = limit.get_expiry()
        if texts == 1:
            oldest_expires = self._window.get_window_stats(limit, user.name).reset_time
            wait = max(1, math.ceil(oldest_expires - time.time()))
        fix = (
            f"This request holds {texts:,}; send fewer at once."
            if texts > limit.amount
            else f"Try again in {wait} seconds."
        )
        message = f"This token may check {limit.amount:,} texts a minute. {fix}"
        raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, message, wait)
