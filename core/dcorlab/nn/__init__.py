"""Modules and losses for users' own models."""
