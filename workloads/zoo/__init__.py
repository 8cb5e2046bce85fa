"""Models that burnish was not designed around, mostly as their makers' libraries define them.

Each has random weights and one fixed shape. docs/workloads.md lists them.
"""

from workloads.zoo import further, wide

ENTRIES = {entry.define.__name__: entry for entry in (*wide.ENTRIES, *further.ENTRIES)}
