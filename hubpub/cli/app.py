"""The `hubpub` program: its commands, and the one place where errors become exit codes."""

import sys
from dataclasses import MISSING, Field, fields
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from hubpub import flags
from hubpub.cli import output, progress_display
from hubpub.errors import HubpubError
from hubpub.runtime import progress
from hubpub.version import __version__

_SECTIONS: dict[str, dict[str, type]] = {
    "Publish": {
        "push-generations": flags.PushGenerationsFlags,
        "push-checkpoint": flags.PushCheckpointFlags,
        "push-evaluations": flags.PushEvaluationsFlags,
        "remove": flags.RemoveFlags,
    },
    "Follow a live run": {"init": flags.InitFlags, "sync": flags.SyncFlags},
    "Compare and cite": {
        "show": flags.ShowFlags,
        "explore": flags.ExploreFlags,
        "report": flags.ReportFlags,
        "release": flags.ReleaseFlags,
    },
    "Check": {"verify": flags.VerifyFlags, "doctor": flags.DoctorFlags},
}
# How Typer parses a field of each type. Any other is text, also a path, as Typer would read `--to-dir ""` as `.`.
_PARSED_AS: dict[Any, Any] = {bool: bool, int | None: int, tuple[str, ...]: list[str]}
_JSON = typer.Option(False, "--json", help="Print the result as one JSON document.")


class _CommandsInSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), str(self.commands[name].help).partition("\n")[0]) for name in section]
                )


def _spelt(option: Field[Any]) -> str:
    return option.metadata["metavar"] if option.metadata["is_positional"] else f"--{option.name.replace('_', '-')}"


def _parameter(option: Field[Any]) -> Parameter:
    default = ... if option.default is MISSING else None if option.default == () else option.default
    shown = {"metavar": option.metadata["metavar"], "help": option.metadata["help"]}
    parsed_as = _PARSED_AS.get(option.type, str)
    if option.metadata["is_positional"]:
        declared = typer.Argument(default, **shown)
        # The help shows an argument's type.
        parsed_as = Path if option.type in (Path, Path | None) else parsed_as
    else:
        declared = typer.Option(default, _spelt(option), **shown)
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=declared, annotation=parsed_as)


def _add_command(name: str, flags_class: type) -> None:
    """The command fills its class from the flags, and runs the function of its name."""

    def command(as_json: bool, **given: Any) -> None:
        from hubpub.cli import commands, sync
        from hubpub.runtime.options import converted

        values = {
            option.name: converted(_spelt(option), given[option.name], option.type)
            for option in fields(flags_class)
            if given[option.name] is not None
        }
        run = sync.run if name == "sync" else partial(commands.run, name.replace("-", "_"))
        raise typer.Exit(run(flags_class(**values), as_json))

    as_json = Parameter("as_json", Parameter.KEYWORD_ONLY, default=_JSON, annotation=bool)
    command.__signature__ = Signature([*map(_parameter, fields(flags_class)), as_json])  # type: ignore[attr-defined]
    app.command(name, help=flags_class.__doc__)(command)


app = typer.Typer(
    cls=_CommandsInSections,
    name="hubpub",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for section in _SECTIONS.values():
    for name, flags_class in section.items():
        _add_command(name, flags_class)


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
      hubpub explore --repo-id lab/grpo-runs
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
