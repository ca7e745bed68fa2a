"""Preferring the candidate whose predictable continuation scores well. Needs torch."""
