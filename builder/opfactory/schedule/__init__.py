"""Runs many cells: here, in shards, in CI jobs or on a Dask cluster."""

from .run import build, choose_backend, job_for

__all__ = ["build", "choose_backend", "job_for"]
