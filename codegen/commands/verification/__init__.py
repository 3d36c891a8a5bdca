"""`verify`: the one part of the generator that runs what it has generated."""
