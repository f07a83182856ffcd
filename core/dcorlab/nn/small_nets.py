"""The 0.1.0 address of `dcorlab.models.small_nets`. Importing either registers `convnet4` with timm."""

from dcorlab.models.small_nets import *  # noqa: F403
