"""Every name in a formula resolved and given a kind, or else reported as a mistake."""
