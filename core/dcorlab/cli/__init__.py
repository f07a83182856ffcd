"""The `dcorlab` command. Commands import what they need when they run, so that `--help` is quick."""

import os
import sys
from typing import Annotated

import typer

import dcorlab
from dcorlab.base.failures import explain, name_fault
from dcorlab.cli import compare, diff, doctor, export, inputs, jobs, local, reproduce, services

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

app.command(rich_help_panel="With no service")(local.run)
app.command(rich_help_panel="With no service")(compare.compare)
app.command(rich_help_panel="With no service")(diff.diff)
app.command("export", rich_help_panel="With no service")(export.export_folder)
app.command(rich_help_panel="With no service")(reproduce.reproduce)
app.command(rich_help_panel="With no service")(doctor.doctor)
app.command(rich_help_panel="Run the service")(services.up)
app.command(rich_help_panel="Run the service")(services.serve)
app.command(rich_help_panel="Run the service")(services.worker)
app.command(rich_help_panel="Run the service")(services.prune)
app.command(rich_help_panel="Use the service")(jobs.submit)
app.add_typer(jobs.app, name="jobs", rich_help_panel="Use the service")
jobs.app.command()(export.export)
app.add_typer(inputs.datasets, name="datasets", rich_help_panel="Use the service")
app.add_typer(inputs.embeddings, name="embeddings", rich_help_panel="Use the service")
app.add_typer(inputs.weights, name="weights", rich_help_panel="Use the service")
app.add_typer(inputs.deleted, name="deleted", rich_help_panel="Use the service")
app.command(rich_help_panel="Use the service")(jobs.status)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(dcorlab.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Compare what models have learned, and train them to share less. `dcorlab up` starts the dashboard."""


def main() -> None:
    try:
        app()
    except Exception as error:
        if os.environ.get("DCORLAB_DEBUG"):
            raise
        sys.exit(f"Error: {explain(error) or f'{name_fault(error)} Set DCORLAB_DEBUG=1 for the details.'}")
