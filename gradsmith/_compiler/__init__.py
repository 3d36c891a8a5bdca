"""Source for whole functions, from the same table that serves single operators.

`tracing` turns a call into a graph (`ir`), `derivation` runs the engine on that graph to get its
backward, `passes` simplify both, and a back end turns them into something that runs.
"""
