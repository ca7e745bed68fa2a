"""The networks inside a heads file: one for each version of the format."""
