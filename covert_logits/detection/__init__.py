"""From a text to a verdict: views, weights, windows, the list decoder and the seal test."""
