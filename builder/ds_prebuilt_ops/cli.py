"""The ``ds-prebuilt-ops`` command. Each command imports its own modules, to start quickly."""

from __future__ import annotations

import argparse
import gc
import json
import shlex
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from . import __version__
from .errors import PrebuiltOpsError
from .loading import MODES
from .resolver import described
from .spec import advice, environment, project
from .spec.names import BINARY, BUILD_COMMAND, LOADER
from .spec.urls import redact

if TYPE_CHECKING:
    from .resolver.installers import Installer, Settings
    from .resolver.query import Resolution


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parsers()[""].parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if getattr(arguments, "debug", False):
            raise
        known = isinstance(error, PrebuiltOpsError)
        message = redact(str(error) if known else f"{type(error).__name__}: {error} (see --debug)")
        if arguments.json:
            print(json.dumps({"ok": False, "error": message}))
        _say(f"error: {message}")
        return getattr(error, "exit_status", 1)


def parsers() -> dict[str, argparse.ArgumentParser]:
    """Return the whole program's, under no name, and each command's."""
    debug = argparse.ArgumentParser(add_help=False)
    debug.add_argument(
        "--debug", action="store_true", default=argparse.SUPPRESS, help="show tracebacks"
    )
    parser = argparse.ArgumentParser(
        prog=LOADER, description="Prebuilt DeepSpeed ops.", parents=[debug]
    )
    parser.add_argument("--version", action="version", version=f"{LOADER} {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    made = {}
    for name, run, text, example in (
        ("doctor", _doctor, "tell whether a job here would compile or hang", "--config ds.json"),
        ("selftest", _selftest, "run the installed ops against torch references", "--best-only"),
        (
            "resolve",
            _resolve,
            "show which wheel fits, and why the others do not",
            "--torch 2.9.1+cu128 --python 3.12",
        ),
        ("install", _install, "install or repair the wheel that fits", "-i https://HOST/simple"),
        ("request", _request, "ask the index to build the wheel for this environment", "--wait"),
        ("mode", _mode, "show what happens to an op that no wheel serves, or set it", "fallback"),
    ):
        epilog = f"example: {LOADER} {name} {example}"
        made[name] = commands.add_parser(
            name, parents=[debug], help=text, description=text, epilog=epilog
        )
        made[name].add_argument("--json", action="store_true", help="print the result as JSON")
        made[name].set_defaults(run=run)
    made["doctor"].add_argument(
        "--config", type=Path, metavar="FILE", help="a DeepSpeed, Accelerate or trainer config"
    )
    made["selftest"].add_argument(
        "--best-only", action="store_true", help="only the CPU code that a job here would use"
    )
    made["doctor"].add_argument(
        "--online", action="store_true", help="ask the index for a yank or a newer revision"
    )
    made["request"].add_argument(
        "--wait", action="store_true", help="install the wheel when it has been built"
    )
    made["mode"].add_argument(
        "mode",
        nargs="?",
        type=str.lower,
        choices=MODES,
        help="keep it for this environment; DS_PREBUILT_OPS overrides it",
    )
    made["request"].set_defaults(revision=None)
    for name in ("doctor", "resolve", "install", "request"):
        made[name].add_argument(
            "-i", "--index-url", metavar="URL", help="default: the installer's settings"
        )
    for name in ("resolve", "install"):
        made[name].add_argument(
            "--revision", type=int, metavar="N", help="default: the newest not yanked"
        )
    made["resolve"].add_argument(
        "--pin", action="store_true", help="print only the words to give `poetry add` or `uv add`"
    )
    other = made["resolve"].add_argument_group("describe another environment")
    for name, example in described.FLAGS.items():
        other.add_argument(f"--{name}", metavar="VALUE", help=f"like {example}")
    return {"": parser, **made}


def _doctor(arguments: argparse.Namespace) -> int:
    from . import doctor

    findings = doctor.examine(arguments.config)
    if arguments.online:
        from .doctor import online
        from .resolver import installers

        findings += online.findings(_settings(arguments, installers.detect()))
        named = {project.repair_command(): project.repair_command(arguments.index_url)}
        findings = [replace(found, fix=named.get(found.fix, found.fix)) for found in findings]
    problems = sum(finding.level == "problem" for finding in findings)
    if arguments.json:
        print(
            json.dumps({"ok": not problems, "findings": [asdict(finding) for finding in findings]})
        )
        return bool(problems)
    for finding in findings:
        level = "PROBLEM" if finding.level == "problem" else finding.level
        head, indent = f"{level:<8}{finding.topic:<8}", " " * 16
        print(
            textwrap.fill(
                finding.text,
                100,
                initial_indent=head,
                subsequent_indent=indent,
                break_long_words=False,
                break_on_hyphens=False,
            )
        )
        if finding.fix:
            print(textwrap.indent(f"fix: {finding.fix}", indent))
    noun = "problem" if problems == 1 else "problems"
    print(f"\n{problems} {noun}." if problems else "\nNo problem found.")
    return bool(problems)


def _selftest(arguments: argparse.Namespace) -> int:
    from .loading import load

    load.wheels().require_one()
    wheels = load.wheels().shares()
    if not any(wheel.manifest.ops for wheel in wheels):
        raise PrebuiltOpsError(
            f"No installed op is for this DeepSpeed's sources. Run: {BUILD_COMMAND}"
        )
    gc.disable()  # A fifth of importing torch and DeepSpeed goes to it, and more under an emulator.
    from .checks import report

    gc.freeze()  # Or it would still run at exit.
    found = report.make(*wheels, best_only=arguments.best_only)
    print(json.dumps(found.to_json()) if arguments.json else found.text())
    return not found.ok


def _resolve(arguments: argparse.Namespace) -> int:
    gc.disable()  # It would search thousands of offers for cycles, in a process about to end.
    from .resolver import installers, rank

    flags = {name: getattr(arguments, name) for name in described.FLAGS if getattr(arguments, name)}
    here = described.describe(environment.current(), flags)
    installer = installers.detect()
    result = _resolution(_settings(arguments, installer), here, arguments.revision)
    if arguments.pin and not arguments.json:
        print(*_words_to_add(result, installer))
    elif arguments.json:
        lost = [
            {"filename": offer.link.filename, "reason": reason} for offer, reason in result.lost
        ]
        print(json.dumps({**_choice_json(result), "lost": lost}))
    else:
        lines = [f"For {rank.describe(here)}"]
        if result.chosen:
            lines += [
                f"Choice: {result.chosen.link.filename}",
                f"Exact pin: {shlex.join(result.pins)}",
            ]
        if result.lost:
            lines.append("Not chosen:")
            lines += [f"  {offer.candidate}: {reason}" for offer, reason in result.lost]
        print("\n".join(lines))
    if result.problem:
        _say(f"error: {result.problem}")
    return bool(result.problem)


def _words_to_add(result: Resolution, installer: Installer) -> list[str]:
    """With the extras, a lock fails when torch or DeepSpeed moves and the binary does not."""
    if result.chosen is None:
        return []
    flags = installer.flags_to_add(result.chosen.link.page)
    extras = (
        "[deepspeed]" if result.chosen.candidate.target.torch_fingerprint else "[deepspeed,torch]"
    )
    return [*flags, *(pin.replace(f"{BINARY}==", f"{BINARY}{extras}==") for pin in result.pins)]


def _install(arguments: argparse.Namespace) -> int:
    from .resolver import installers, repair

    here, installer = environment.current(), installers.detect()
    advice.check_platform(here)
    if here.torch is None:
        raise PrebuiltOpsError(
            "torch is not installed, so no wheel can be chosen. Install it first."
        )
    if here.deepspeed is None:
        raise PrebuiltOpsError(
            "DeepSpeed is not installed, so no wheel can be chosen. To install it and its ops, "
            f"with no need for nvcc, run: {advice.for_no_deepspeed()}"
        )
    settings = _settings(arguments, installer)
    result = _resolution(settings, here, arguments.revision)
    result = repair.sparing_own_wheel(result, settings.client)
    changed = repair.install(result, installer, settings, _say)
    if changed and (locking := project.current()):
        _say(f"warning: the next sync undoes this. To make it last: {locking.repair_command}")
    if arguments.json:
        print(json.dumps({**_choice_json(result), "installer": installer.name, "changed": changed}))
    else:
        print(f"{'Installed' if changed else 'Already installed:'} {' '.join(result.pins[1:])}")
    return 0


def _request(arguments: argparse.Namespace) -> int:
    from .resolver import installers
    from .resolver.request import Request

    request = Request.of(environment.current(), _settings(arguments, installers.detect()))
    state = request.send()
    text = f"{state.capitalize()}: " + ", ".join(" ".join(pair) for pair in request.cell.items())
    if not arguments.wait:
        text += f"\nOnce it is published, run: {project.repair_command(arguments.index_url)}"
        print(
            json.dumps({"ok": True, "state": state, "cell": request.cell})
            if arguments.json
            else text
        )
        return 0
    _say(f"{text}\nWaiting for the wheel. The request stays if you stop this.")
    request.wait()
    return _install(arguments)


def _mode(arguments: argparse.Namespace) -> int:
    from .loading import mode, modes

    if arguments.mode:
        modes.keep(arguments.mode)
        if arguments.mode != mode():
            _say(f"warning: {arguments.mode} is kept, but the variable overrides it in this shell.")
    modes.check()
    if arguments.json:
        print(json.dumps({"ok": True, "mode": mode(), "source": modes.source()}))
    else:
        print(f"{modes.describe()}: {modes.EFFECTS[mode()]}")
    return 0


def _settings(arguments: argparse.Namespace, installer: Installer) -> Settings:
    settings = installer.settings()
    if arguments.index_url:
        return replace(settings, indexes=[arguments.index_url], find_links=[])
    return settings


def _resolution(
    settings: Settings, here: environment.Environment, revision: int | None
) -> Resolution:
    from .resolver import query

    result = query.resolve(settings, here, revision)
    for warning in result.warnings:
        _say(f"warning: {warning}")
    return result


def _choice_json(result: Resolution) -> dict[str, object]:
    chosen = result.chosen
    return {
        "ok": chosen is not None,
        "filename": chosen and chosen.link.filename,
        "version": chosen and str(chosen.candidate.version),
        "pins": result.pins,
        "error": result.problem or None,
    }


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
