"""Choosing each token so that it carries the mark and still follows the model's distribution.

`state` holds what is known of each sequence. `cpu` (numba), `portable` (torch) and `fused`
(Triton) are the same four operations on it, and `picker` is what an engine calls.
"""
