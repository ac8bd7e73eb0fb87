"""The `mxkeel` command."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType

from . import doctor, environment, launcher, report
from .errors import MXNetError
from .library import get_json

_MODEL_COMMANDS = {
    "check": ("check", "say whether a model runs, and in how much memory"),
    "compare": (
        "compare.command",
        "run a model here and on the stock library, and say where they differ",
    ),
    "export": ("export.command", "write a model as ONNX, or its weights as .safetensors or .npz"),
}
"""Each has a module with `add_arguments` and `run`, and a summary. They import numpy, which
`mxkeel run` should not wait for, so only the chosen one is loaded."""


def _command(name: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{_MODEL_COMMANDS[name][0]}")


def _parser(chosen: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mxkeel", description="Run MXNet programs on mxkeel.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command")

    run = commands.add_parser(
        "run",
        help="run a program or any command on the library",
        usage="%(prog)s [OPTION ...] (program.py | -m module | command) [ARGUMENT ...]",
        allow_abbrev=False,
    )
    run.add_argument("--memory-limit", metavar="SIZE", help="for the host, such as 4GiB or 80%%")
    run.add_argument(
        "--memory-snapshot",
        metavar="FILE",
        type=Path,
        help="keep a memory history, and save it when memory runs out, or else at exit",
    )

    commands.add_parser("enable", help="make `import mxnet` load the library in this environment")
    commands.add_parser("disable", help="go back to the stock library")
    commands.add_parser("doctor", help="describe the library and this machine")

    test = commands.add_parser("selftest", help="compare each GPU with the CPU, and print a report")
    test.add_argument("--small", action="store_true", help="use tiny arrays, for a quick look")

    for name, (_, summary) in _MODEL_COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if [name] == chosen:
            _command(name).add_arguments(command)

    page = commands.add_parser("memory-report", help="turn a memory snapshot into a web page")
    page.add_argument("snapshot", type=Path)
    page.add_argument(
        "-o", "--output", type=Path, help="by default, the snapshot's name with .html"
    )
    return parser


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our own arguments, and the command that `run` starts."""
    own = 1 if arguments[:1] == ["run"] else len(arguments)
    while own < len(arguments) and arguments[own].startswith(("--memory-", "--help", "-h")):
        own += 1 if "=" in arguments[own] else 2
    return arguments[:own], arguments[own + (arguments[own : own + 1] == ["--"]) :]


def _run(options: argparse.Namespace, program: list[str]) -> None:
    if options.memory_limit is not None:
        os.environ["MXKEEL_CPU_MEMORY_LIMIT"] = options.memory_limit
    if options.memory_snapshot is not None:
        os.environ["MXKEEL_MEMORY_SNAPSHOT"] = str(options.memory_snapshot.resolve())
        os.environ["MXKEEL_MEMORY_HISTORY"] = os.environ.get("MXKEEL_MEMORY_HISTORY") or "100000"
    launcher.run(program)


def _report(snapshot: Path, output: Path) -> None:
    try:
        page = report.render(json.loads(snapshot.read_bytes()), snapshot.name)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{snapshot} is not a memory snapshot: {error!r}") from None
    output.write_text(page, encoding="utf-8", errors="replace")
    print(output)


def main(arguments: list[str] | None = None) -> int:
    """The status is 0, 1 if a model fails its check or the self-test fails, or 2 for an error."""
    own, program = _split(sys.argv[1:] if arguments is None else arguments)
    parser = _parser(own[:1])
    options, rest = parser.parse_known_args(own)
    # Before Python 3.12, an optional file can't follow an option.
    if len(rest) == 1 and rest[0][:1] != "-" and getattr(options, "params", "") is None:
        options.params = Path(rest.pop())
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        if options.version:
            print(f"mxkeel {get_json('MXKeelDescribe')['version']}")
        elif options.command is None:
            parser.error("a command is needed")
        elif options.command == "enable":
            environment.enable()
        elif options.command == "disable":
            environment.disable()
        elif options.command == "run":
            if not program:
                parser.error("run needs a program or a command")
            _run(options, program)
        elif options.command == "doctor":
            doctor.describe()
        elif options.command == "selftest":
            # It imports numpy, which `run` should not wait for.
            from . import selftest

            return 0 if selftest.run(options.small) else 1
        elif options.command in _MODEL_COMMANDS:
            return int(_command(options.command).run(options))
        else:
            _report(options.snapshot, options.output or options.snapshot.with_suffix(".html"))
    except (MXNetError, NotImplementedError, OSError, ValueError) as error:
        print(f"mxkeel: {error}", file=sys.stderr)
        return 2
    return 0
