"""Builds cells on a Dask cluster whose workers share no disk with anyone."""

from .client import Cluster, connect

__all__ = ["Cluster", "connect"]
