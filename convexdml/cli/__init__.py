"""The `convexdml` command. Numerical libraries load inside a command, so that help is quick."""

import click


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="convexdml")
def main() -> None:
    """Learn a distance or similarity metric, with a proof of how close to optimal it is."""


@main.command()
def demo() -> None:
    """Solve a small problem two ways, then learn a metric for handwritten digits."""
    from convexdml.cli._demo import run_demo

    if not run_demo():
        raise click.ClickException("The solvers did not certify the same optimum.")
