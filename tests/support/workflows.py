"""Reads the steps of GitHub workflows."""

import shlex
import sys

from ruamel.yaml import YAML

from . import tools

REAL = {"opfactory": f'exec {shlex.quote(sys.executable)} -m opfactory "$@"'}


def read(name):
    return YAML(typ="safe").load(tools.REPOSITORY / ".github/workflows" / name)


def step(workflow, job, name):
    return next(
        found for found in read(workflow)["jobs"][job]["steps"] if found.get("name") == name
    )
