"""Clusters of real daemons for the system tests, the lab tests and the benchmarks."""

from .cluster import Cluster, MakeCluster
from .files import KIB, MIB, random_file, same_contents
from .network import Lab, Loopback, Traffic
from .node import Node, Settings
from .process import BUILD, ROOT, Daemon, Result, run
from .waiting import wait_for

__all__ = [
    "BUILD", "Cluster", "Daemon", "KIB", "Lab", "Loopback", "MIB", "MakeCluster", "Node", "ROOT",
    "Result", "Settings", "Traffic", "random_file", "run", "same_contents", "wait_for",
]
