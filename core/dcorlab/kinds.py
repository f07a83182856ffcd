"""The 0.1.0 address of `dcorlab.specs.kinds`."""

from dcorlab.specs.kinds import KINDS as KINDS
from dcorlab.specs.kinds import Kind as Kind
from dcorlab.specs.kinds import find_kind as find_kind
from dcorlab.specs.kinds import parse_spec as parse_spec
