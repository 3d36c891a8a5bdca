"""Checked entries to operators: what each saves, how it promotes, and how each mode runs it."""
