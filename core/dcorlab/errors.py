"""The 0.1.0 address of `dcorlab.base.errors`."""

from dcorlab.base.errors import InputError as InputError
