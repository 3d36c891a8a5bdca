"""Every rewrite of a graph that knows operators by name, as rules with `ir.patterns`."""
