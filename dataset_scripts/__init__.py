"""One `datasets` builder a source. Each has the configs `nodes` and `edges`, with the same columns."""

from .builder import NetworkBuilder
from .python_api import PythonApi
from .tables import Columns
from .user_tables import UserTables

SOURCES: dict[str, type[NetworkBuilder]] = {"python-api": PythonApi}

__all__ = ["SOURCES", "Columns", "NetworkBuilder", "PythonApi", "UserTables"]
