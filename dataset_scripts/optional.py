"""Libraries that only some features need."""

import importlib
from typing import Any


def require(module: str, extra: str, feature: str) -> Any:
    """Import `module`, which the package's `extra` installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"{feature} needs {error.name}. Install it: pip install 'linklm[{extra}]'") from error
