"""Dependence networks, losses, backbones and layer taps."""
