"""The ``pangeo-fi`` command. Each subcommand imports what it needs when it runs, so that ``--help`` is quick."""

import gc
import json
import warnings
from pathlib import Path
from typing import Any

import click

import pangeo_fi
from pangeo_fi.cli.archives import catalog, ingest
from pangeo_fi.cli.cluster_options import cluster_options
from pangeo_fi.errors import InputError

_STUDY = click.argument("study", type=click.Path(path_type=Path))


class _Commands(click.Group):
    """Shows what a user can act on as a message, without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        shown: set[str] = set()

        def show_once(message: Warning | str, *where: Any) -> None:
            if str(message) not in shown:
                shown.add(str(message))
                click.echo(f"Warning: {message}", err=True)

        try:
            with warnings.catch_warnings():
                warnings.showwarning = show_once  # type: ignore[assignment]
                return super().invoke(ctx)
        except click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError:
            raise
        except InputError as error:
            raise click.ClickException(str(error)) from None
        except Exception as error:
            if message := _message_for(error):
                raise click.ClickException(message) from None
            raise


def _message_for(error: Exception) -> str | None:
    """What to say of a mistake in settings or of a failing machine. Any other error keeps its traceback."""
    import pydantic

    from pangeo_fi.cluster.workers import CLUSTER_FAILURES
    from pangeo_fi.data.storage.redaction import redact
    from pangeo_fi.study.config.explain import explain

    if isinstance(error, pydantic.ValidationError):
        return " ".join(explain(error))
    if isinstance(error, (OSError, MemoryError, *CLUSTER_FAILURES)):
        return f"{type(error).__name__}: {redact(error)}\nWhat was finished is kept: run the command again to go on."
    return None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(pangeo_fi.__version__, prog_name="pangeo-fi")
def main() -> None:
    """Which variable mattered, when and where: feature importance for climate archives.

    Start with `pangeo-fi demo`, or with `pangeo-fi init` for data of your own.
    """


@main.command()
@click.argument("folder", type=click.Path(path_type=Path), default="pangeo-fi-demo")
@cluster_options
def demo(folder: Path, cluster: dict[str, Any]) -> None:
    """Simulate an eruption and find it, offline.

    Writes a small simulated ensemble, its catalog and a study to FOLDER (by default pangeo-fi-demo), and runs the
    study on two local workers.
    """
    from pangeo_fi.cli.starters import write_demo

    click.echo(f"Simulating an eruption and its counterfactual in {folder}", err=True)
    _run(write_demo(folder), **cluster)


@main.command()
@click.argument("study", type=click.Path(path_type=Path), default="study.toml")
def init(study: Path) -> None:
    """Write a commented study file to start from.

    STUDY is study.toml by default.
    """
    from pangeo_fi.cli.starters import write_template

    write_template(study)
    click.echo(f"Wrote {study}. Name your data and variables in it, then try `pangeo-fi check {study}`.")


@main.command()
@_STUDY
@click.option("--memory", metavar="SIZE", help="The memory of a worker, such as 4GB, to hold the job against.")
def check(study: Path, memory: str | None) -> None:
    """List what a study reads, and every problem.

    Only metadata is read, and no cluster is started.
    """
    from pangeo_fi.study.estimate import describe, memory_problems, planned_worker
    from pangeo_fi.study.plan import plan_study

    plan = plan_study(study)
    worker = planned_worker(plan.study.cluster, memory)
    plan.problems += memory_problems(plan, worker)
    for line in describe(plan, worker):
        click.echo(line)
    plan.require_sound()
    click.echo("No problems found.")


@main.command()
@_STUDY
@click.option("--prune", is_flag=True, help="Delete results that the study no longer names, and the kept pieces.")
@click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
@cluster_options
def run(study: Path, prune: bool, quiet: bool, cluster: dict[str, Any]) -> None:
    """Run a study, or what remains of it.

    Writes one Zarr store with the report beside it, and prints what was found.
    """
    _run(study, prune=prune, progress=not quiet, **cluster)


@main.command()
@click.argument("result")
@click.option("--to", metavar="FOLDER", help="Where to write. By default, where `run` does.")
@click.option("--format", "formats", multiple=True, type=click.Choice(["pdf", "svg"]), help="Beside PNG.")
def plot(result: str, to: str | None, formats: tuple[str, ...]) -> None:
    """Draw the figures and the report again.

    RESULT is a study file, or the store that one wrote. No input is read.
    """
    from pangeo_fi.study.report.publish import redraw

    click.echo(f"Report: {_short(redraw(result, to, formats))}")


main.add_command(ingest)
main.add_command(catalog)


def _run(path: Path, **options: Any) -> None:
    """Run a study, and print what it found and where that is kept."""
    gc.disable()  # a fifth of a small study's time would go to searching the libraries for garbage
    from pangeo_fi.study import run as running
    from pangeo_fi.study.plan import plan_study
    from pangeo_fi.study.report.publish import PAGE
    from pangeo_fi.study.report.summary import summary

    gc.freeze()
    gc.enable()
    plan = plan_study(path)
    tree = running.run(plan, **options)
    for group, lines in summary(tree).items():
        click.secho(group, bold=True)
        click.echo("".join(f"  {line}\n" for line in lines))
    _print_notes(tree)
    click.echo(f"Result: {_short(plan.study.output)}")
    if plan.study.report_folder:
        click.echo(f"Report: {_short(plan.study.report_folder)}/{PAGE}")


def _print_notes(tree: Any) -> None:
    """Say where the data came from, what was left out, and what the store holds from earlier runs."""
    if "source" in tree.attrs:
        click.echo(f"The data are {tree.attrs['source']}.")
    if left_out := json.loads(tree.attrs["left_out"]):
        click.echo(f"Left out: {len(left_out)}, such as {left_out[0]['what']}: {left_out[0]['reason']}")
    kinds = [kind for kind in tree.children.values() if kind.name != "fields"]
    stored = [entry.path.removeprefix("/") for kind in kinds for entry in kind.children.values()]
    if earlier := [path for path in stored if path not in tree.attrs["entries"]]:
        click.echo(f"Kept from earlier runs, and no longer in the study: {', '.join(earlier)}. --prune deletes them.")


def _short(location: str) -> str:
    """A location without credentials, and from the current folder if it lies there."""
    from pangeo_fi.data.storage.redaction import redact

    return redact(location).removeprefix(f"{Path.cwd().as_posix()}/")
