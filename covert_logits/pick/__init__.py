"""Choosing each token so that it carries the mark and still follows the model's distribution.

Engines use a `torch_picker.TorchPicker`. `state` holds what is known of each sequence. `host`
(numba, in `cpu`) and `fused` (Triton, in `kernels`) are two versions of one `backend.Backend`.
"""
