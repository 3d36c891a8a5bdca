"""From a graph to source."""
