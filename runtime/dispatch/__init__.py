"""Calling an operator on anything at all: boxes, views and writes included."""
