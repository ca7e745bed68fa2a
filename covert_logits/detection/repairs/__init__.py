"""Undoing what copying, mailing and disguising do to a text. `views` is the way in."""
