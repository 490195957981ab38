"""The `hubpub` program: its commands, and the one place where errors become exit codes."""

import sys
from types import ModuleType
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from hubpub.cli import (
    doctor,
    init,
    output,
    progress_display,
    push_checkpoint,
    push_generations,
    release,
    remove,
    report,
    show,
    sync,
    verify,
)
from hubpub.errors import HubpubError
from hubpub.runtime import progress
from hubpub.version import __version__

_SECTIONS = {
    "Publish": (push_generations, push_checkpoint, remove),
    "Follow a live run": (init, sync),
    "Compare and cite": (show, report, release),
    "Check": (verify, doctor),
}


def _name_of(module: ModuleType) -> str:
    return module.__name__.rpartition(".")[2].replace("_", "-")


class _CommandsInSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, modules in _SECTIONS.items():
            with formatter.section(title):
                rows = [(_name_of(one).ljust(width), str(one.command.__doc__).partition("\n")[0]) for one in modules]
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_CommandsInSections,
    name="hubpub",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for module in (module for section in _SECTIONS.values() for module in section):
    app.command(_name_of(module))(module.command)


def _show_version(asked: bool) -> None:
    if asked:
        output.say(f"hubpub {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Publish RL post-training output to the Hugging Face Hub.

    \b
    Examples:
      hubpub push-generations outputs/ --repo-id lab/grpo-runs
      hubpub push-checkpoint outputs/run-a --repo-id lab/grpo-model
      hubpub report --repo-id lab/grpo-runs --out report
      hubpub release v1.0 --dataset lab/grpo-runs --model lab/grpo-model

    \b
    Exit codes: 0 done, 1 a check found a fault, 2 bad input, 3 the target failed.
    """
    context.with_resource(progress.listening(progress_display.for_stderr()))


def main() -> None:
    try:
        sys.exit(app(prog_name="hubpub", standalone_mode=False))
    except HubpubError as error:
        _fail(str(error), error.exit_code)
    except typer.TyperException as error:
        usage = getattr(error, "ctx", None)
        if usage and not sys.argv[1:]:
            output.warn(usage.get_help())
            sys.exit(error.exit_code)
        _fail(f"{error.format_message()}\nSee `{usage.command_path if usage else 'hubpub'} --help`.", error.exit_code)


def _fail(message: str, exit_code: int) -> None:
    output.show_error(message, exit_code, as_json="--json" in sys.argv[1:])
    sys.exit(exit_code)
