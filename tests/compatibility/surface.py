"""All that is public, as one line for each name, argument, field, flag and route.

At a release, keep its list: `python -m tests.compatibility.surface > tests/compatibility/VERSION.txt`.
"""

import inspect
import json
import tempfile
from pkgutil import resolve_name

from pydantic import BaseModel
from typer.main import get_command

import dcorlab
from dcorlab import stats
from dcorlab.cli import app
from dcorlab.kinds import KINDS
from dcorlab.service.store import Store
from dcorlab.service.store.settings import Settings
from dcorlab_server.app import create_app

RESULTS = "Bars Curves Gallery GalleryRow Matrix NeighborIndex Neighbors Outcome Picture Series Table Text"
DOCUMENTED = [
    *(f"dcorlab.results.{name}" for name in RESULTS.split()),
    "dcorlab.client.ApiError",
    "dcorlab.errors.InputError",
    "dcorlab.export.to_csv",
    "dcorlab.jobs.context.JobContext",
    "dcorlab.jobs.inputs.open_inputs",
    "dcorlab.jobs.local.run",
    "dcorlab.kinds.Kind",
    "dcorlab.nn.disentangler.Disentangler",
    "dcorlab.nn.small_nets",
    "dcorlab.specs.analysis.AnalysisSpec",
    "dcorlab.specs.base.Spec",
    "dcorlab.training.block_sgd.BlockStochasticGradient",
    "dcorlab.training.block_sgd.constrained_covariance",
    "dcorlab.training.distributed.gather",
    "dcorlab_dashboard.report.build_report",
]


def lines():
    names = [*(f"dcorlab.{n}" for n in dcorlab.__all__), *(f"dcorlab.stats.{n}" for n in stats.__all__)]
    for name in names + DOCUMENTED:
        yield from _python(name, resolve_name(name))
    for name, kind in KINDS.items():
        for field, info in kind.spec.model_fields.items():
            yield f"spec {name}.{field}"
            if not info.is_required():
                yield f"spec {name}.{field} = {json.dumps(info.get_default(call_default_factory=True))}"
        for preset, fields in getattr(kind.spec, "presets", {}).items():
            yield f"preset {preset} = {json.dumps(fields, sort_keys=True)}"
    yield from _command("dcorlab", get_command(app))
    yield from (f"setting {name}" for name in Settings.model_fields)
    with tempfile.TemporaryDirectory() as home:
        api = create_app(Store(Settings(home=home))).openapi()
    for path, methods in api["paths"].items():
        for method, route in methods.items():
            yield f"{method.upper()} {path}"
            yield from (f"{method.upper()} {path} {each['name']}" for each in route.get("parameters", ()))
    for name, schema in api["components"]["schemas"].items():
        if name in ("Job", "Dataset", "EmbeddingsEntry", "WeightsEntry", "Worker", "Problem", "Health"):
            yield from (f"body {name}.{field}" for field in schema["properties"])


def _python(name, value):
    yield name
    if inspect.isclass(value):
        if issubclass(value, BaseModel):
            yield from (f"{name}.{field}" for field in value.model_fields)
        elif inspect.isfunction(value.__init__):
            yield from _arguments(name, value)
        ours = [base for base in value.__mro__ if base.__module__.startswith("dcorlab")]
        for member in sorted({member for base in ours for member in vars(base)}):
            if not member.startswith(("_", "model_")):
                yield f"{name}.{member}"
                if inspect.isroutine(method := getattr(value, member, None)):
                    yield from _arguments(f"{name}.{member}", method)
    elif inspect.isfunction(value):
        yield from _arguments(name, value)


def _arguments(name, function):
    for position, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.name != "self":
            place = f" at {position}" * (argument.kind == argument.POSITIONAL_OR_KEYWORD)
            yield f"{name}({argument.name})"
            if place:
                yield f"{name}({argument.name}{place})"
            if isinstance(argument.default, str | int | float | None):
                yield f"{name}({argument.name}={argument.default!r})"


def _command(name, command):
    yield name
    yield from (f"{name} {flag}" for each in command.params for flag in each.opts + each.secondary_opts)
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", subcommand)


if __name__ == "__main__":
    print("\n".join(sorted(set(lines()))))
