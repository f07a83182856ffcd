"""Independent components of a frozen embedding, by adversarial dependence minimization."""
