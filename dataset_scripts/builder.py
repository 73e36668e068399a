"""What every source's builder shares."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import datasets
import pyarrow as pa
from datasets.builder import Key
from datasets.exceptions import DatasetGenerationError

from .tables import SCHEMAS


class NetworkBuilder(datasets.ArrowBasedBuilder):
    """A source of a network. Subclasses give the rows of the table that `config.name` names."""

    BUILDER_CONFIGS: ClassVar = [datasets.BuilderConfig(name=name) for name in SCHEMAS]
    #: The relations that make up the network, where the source has others too.
    own_relations: ClassVar[tuple[str, ...] | None] = None
    credit: ClassVar[str] = ""

    @classmethod
    def read(cls, table: str, cache_dir: str | Path, **options: Any) -> pa.Table:
        """Build the table `"nodes"` or `"edges"` in `cache_dir`, and map it into memory."""
        builder = cls(config_name=table, cache_dir=str(cache_dir), **options)
        try:
            builder.download_and_prepare()
        except DatasetGenerationError as error:
            raise (error.__cause__ or error) from None
        if not builder.info.splits["train"].num_examples:
            return SCHEMAS[table].empty_table()
        return builder.as_dataset("train").data.table.replace_schema_metadata()

    def batches(self) -> Iterable[pa.RecordBatch]:
        raise NotImplementedError

    def _info(self) -> datasets.DatasetInfo:
        features = datasets.Features.from_arrow_schema(SCHEMAS[self.config.name])
        return datasets.DatasetInfo(description=self.credit, features=features)

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator("train")]

    def _generate_tables(self) -> Iterator[tuple[Key, pa.Table]]:
        yield Key(0, 0), SCHEMAS[self.config.name].empty_table()
        for number, batch in enumerate(self.batches(), start=1):
            yield Key(0, number), pa.Table.from_batches([batch])
