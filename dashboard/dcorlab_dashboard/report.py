"""The offline report, under its name of 0.1.0."""

from dcorlab.client.report import build_report

__all__ = ["build_report"]
