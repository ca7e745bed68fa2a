"""Readers that fail after their first page. A worker imports them, so this file stays light."""

import os
import re


def spin():
    yield "Page one."
    re.match(r"(a+)+$", "a" * 99 + "b")


def crash():
    yield "Page one."
    os.abort()


def swell():
    yield "Page one."
    bytes(8 << 30)


def fail():
    yield "Page one."
    raise KeyError("page")
