"""Dependence statistics: pure functions of tensors."""
