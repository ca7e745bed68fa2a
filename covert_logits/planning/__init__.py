"""How many tokens a payload needs."""
