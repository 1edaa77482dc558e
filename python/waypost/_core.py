"""Stands in for the compiled engine in a source tree that has not been built.

Python prefers an extension module to this file, so it runs only where the engine is missing. It
also lets import-linter, which reads only Python sources, place the engine in its layers.
"""

raise ImportError("Waypost's engine is not built here. Run `make build` in the source tree.")
