"""From the files that users bring to typed records. `examiner.Examiner` is the way in."""
