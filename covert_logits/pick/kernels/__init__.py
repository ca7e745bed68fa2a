"""Triton code for `fused`. Triton reads annotations as types of its own, so few appear here.

`steps` has the kernels that are launched. They pass each row's findings on through two scratch
arrays, *notes* and *work*, which `layout` describes.
"""
