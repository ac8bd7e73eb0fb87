"""The operator tables: a file per family, each with a list named ROWS (see harness/rows.py)."""

import importlib
import pkgutil


def families():
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def rows_of(family):
    return importlib.import_module(f"{__name__}.{family}").ROWS
