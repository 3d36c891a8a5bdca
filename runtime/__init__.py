"""Tensor, graph, engine and kernels: what generated code runs on."""
