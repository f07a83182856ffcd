"""What each recipe is measured by on held-out images, and the report made of that."""

from dcorlab.training.reports._shared import curves

__all__ = ["curves"]
