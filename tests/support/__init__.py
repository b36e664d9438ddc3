"""Real servers for tests, benchmarks and examples. Nothing here depends on pytest."""

from .cluster import Cluster
from .connection import Connection, readable
from .persistence import assert_persists, assert_same_data
from .replies import as_map, text
from .sentinel import SentinelGroup
from .server import MODULE, PROTOCOL, ROOT, Server, free_port
from .waiting import wait_until

__all__ = [
    "MODULE",
    "PROTOCOL",
    "ROOT",
    "Cluster",
    "Connection",
    "SentinelGroup",
    "Server",
    "as_map",
    "assert_persists",
    "assert_same_data",
    "free_port",
    "readable",
    "text",
    "wait_until",
]
