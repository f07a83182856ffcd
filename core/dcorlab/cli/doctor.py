"""`dcorlab doctor`."""

import typer

from dcorlab.cli.options import AsJson, Home


def doctor(home: Home = None, as_json: AsJson = False) -> None:
    """Check torch, the devices, each fast path and the configured stores. Exits 1 if one does not work."""
    from dcorlab.cli import display
    from dcorlab.doctor import backends, compute

    checks = [*compute.checks(), *backends.checks(home)]
    works = all(check.status != "failed" for check in checks)
    if as_json:
        display.print_json({"ok": works, "checks": checks})
    else:
        rows = ([c.name, c.status, c.detail, c.seconds and f"{1000 * c.seconds:,.1f} ms"] for c in checks)
        display.print_table(["check", "status", "detail", "time"], rows)
    raise typer.Exit(0 if works else 1)
