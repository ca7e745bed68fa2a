"""From a file's bytes to the text in it. `kinds.parts_of` is the way in."""
