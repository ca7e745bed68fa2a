"""`covert-logits serve`: a page and an HTTP API. `lookups.py` is the path of one request."""
