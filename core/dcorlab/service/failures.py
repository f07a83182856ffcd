"""Until `jobs/kinds/extract.py` imports from `base`."""

from dcorlab.base.failures import explain, is_full_disk, name_fault  # noqa: F401
