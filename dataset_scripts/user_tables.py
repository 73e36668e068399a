"""The builder for a user's own node and edge tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar

import datasets
import pyarrow as pa

from .builder import NetworkBuilder
from .tables import Columns, read_batches


@dataclass
class UserTablesConfig(datasets.BuilderConfig):
    path: str = ""
    columns: Columns = field(default_factory=Columns)


class UserTables(NetworkBuilder):
    """Reads the file `path`. A cache knows the file by its name alone, so give each read a fresh `cache_dir`."""

    BUILDER_CONFIG_CLASS = UserTablesConfig
    BUILDER_CONFIGS: ClassVar = []
    config: UserTablesConfig

    def batches(self) -> Iterable[pa.RecordBatch]:
        return read_batches(self.config.name, self.config.path, self.config.columns)
