"""`python -m dcorlab.cli`, for launchers such as torchrun that take a module."""

from dcorlab.cli import main

main()
