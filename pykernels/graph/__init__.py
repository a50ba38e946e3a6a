"""Graphs: values and nodes, tracing, rewriting, and the way from a graph to a plan."""
