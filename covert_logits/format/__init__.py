"""The mark as it is stored: keys, units, contexts and messages. docs/format.md specifies it."""
