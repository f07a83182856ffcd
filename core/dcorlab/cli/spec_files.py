"""The argument that names a spec's file."""

from pathlib import Path
from typing import Annotated

import typer

from dcorlab.specs.files import read_spec as read_spec

SpecFile = Annotated[
    Path, typer.Argument(metavar="SPEC", help="A YAML or JSON file, or - for standard input.")
]
