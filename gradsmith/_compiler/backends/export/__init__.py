"""Graphs as standalone modules for people to read."""
