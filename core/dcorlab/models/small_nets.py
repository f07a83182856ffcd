"""Goes once nothing imports it."""

from dcorlab.nn.small_nets import ConvNet4 as ConvNet4
