"""Who can reach an array's memory, how it is laid out, and what has been written to it."""
