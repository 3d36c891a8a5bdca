"""Functions from graphs to graphs that give the same values."""
