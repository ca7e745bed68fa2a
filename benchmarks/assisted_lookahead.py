"""What a reader with the model gets from text made with lookahead, against plain text."""
