"""Choosing each token so that it carries the mark and still follows the model's distribution.

Callers use a `picker.Picker`. `state` holds what is known of each sequence, and `cpu` (numba),
`portable` (torch) and `fused` (Triton) are three versions of one `backend.Backend`.
"""
