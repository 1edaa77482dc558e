"""The public surface, read from the code. The .txt files here list what has been promised.

`python tests/python/update_surface.py` adds what is new to them, and writes docs/api.md.
"""

from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
