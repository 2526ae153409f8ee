"""Shares the work of tracing and translating among processes, through the daemon.

`graphs` shares AOTAutograd's traces, and `translations` the graphs that are made from them. Both find
their entries with `store`, under keys from `description`. A false hit is a wrong result, so whatever
a key cannot hold raises Uncacheable.
"""
