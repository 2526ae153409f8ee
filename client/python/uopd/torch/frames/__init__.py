"""Shares what Dynamo makes of a frame of Python, so that a later process need not run Dynamo.

Dynamo's guards tell one call from another within a process, and take much for granted that differs
between processes. So a frame is stored with a checklist of all that tracing it has read. A process
that finds the same at every item builds the guards anew, on its own objects. docs/traces.md has more.
"""
