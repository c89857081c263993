"""Runs the start-up hook where no .pth file is read. Put this folder first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_site = os.path.dirname(os.path.dirname(_here))
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _here]
if _site not in map(os.path.abspath, sys.path):
    sys.path.append(_site)
importlib.import_module("ds_prebuilt_ops").hook()

# Python imports only one sitecustomize, so run the one that this has hidden.
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
if _hidden and _hidden.loader:
    sys.modules["sitecustomize"] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules["sitecustomize"])
