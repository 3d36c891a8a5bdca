"""Sharded tensors: the rules that give each call its layouts, and the interpreter that runs it."""
