"""Entries as the code of a pack for another framework. Every target shares this lowering."""
