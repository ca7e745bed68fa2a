"""Reading with a model: from its log-probabilities to weights, for any tokenizer."""
