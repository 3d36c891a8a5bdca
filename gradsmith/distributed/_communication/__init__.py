"""The MPI job, and the collectives and messages that move plain arrays between its ranks."""
