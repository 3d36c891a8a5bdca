"""Every rewrite of a graph that knows operators by name, as `ir.patterns` of their calls."""
