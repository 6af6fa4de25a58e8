"""A library as one self-contained HTML page."""

from tilewright.report.writing import write_report

__all__ = ["write_report"]
