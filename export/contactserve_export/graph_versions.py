"""The versions in the cache keys of exported graphs.

Increment one whenever a code change makes the same weights export to a different graph.
"""

SEQUENCE_GRAPH_VERSION = 5
"""Graphs with a backbone: the encoder, the readouts and the networks on them."""
MAP_GRAPH_VERSION = 4
"""Graphs without a backbone: the networks on alignment features or on maps."""
