"""Writing outputs so that a failure leaves nothing half-written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SCRATCH = ".partial-"


def check_output_dir(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that holds anything, unless the user asked to overwrite."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file: choose another --output_dir.")
    if not overwrite and folder.exists() and any(not path.name.startswith(_SCRATCH) for path in folder.iterdir()):
        raise FileExistsError(f"{folder} already holds other work: choose another --output_dir, or add --overwrite.")


@contextmanager
def staged(folder: Path, last: str | None = None) -> Iterator[Path]:
    """Give a scratch folder whose files move into `folder` once all are written, the one named `last` last."""
    with removed_if_unused(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as scratch:
            yield Path(scratch)
            for name in sorted(files_in(Path(scratch)), key=lambda name: name == last):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(Path(scratch, name), folder / name)


def files_in(folder: Path) -> list[str]:
    """Those of its subfolders too."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@contextmanager
def removed_if_unused(folder: Path) -> Iterator[None]:
    """Remove `folder` afterwards if it was made meanwhile and is empty."""
    existed = folder.exists()
    try:
        yield
    finally:
        if not existed and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
