"""Workloads from files, model configs and typed shapes. Each file format has one reader, listed in formats.py."""

from tilewright.workloads.sources import read_workload

__all__ = ["read_workload"]
