"""The lookahead rule in Triton, on top of `pick.kernels`. `lookahead.cpu` is the reference."""
