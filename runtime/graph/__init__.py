"""The nodes of the backward graph, and the modes under which they are recorded."""
