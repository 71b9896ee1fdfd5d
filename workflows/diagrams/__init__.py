"""Draws a workflow's graph as Mermaid, DOT or SVG."""

from workflows.diagrams.sources import dot, mermaid
from workflows.diagrams.vector import svg

FORMATS = {"mermaid": mermaid, "dot": dot, "svg": svg}

__all__ = ["FORMATS", "dot", "mermaid", "svg"]
