"""A run's output folder: whose it is, whether the run is finished, and where it resumes."""

import json
import re
import shutil
from pathlib import Path

from transformers.trainer import TRAINER_STATE_NAME

from ..outputs import check_output_dir, staged

RESULTS_FILE = "train_results.json"
_RUN_FILE = "run.json"


class RunFolder:
    """Refuses a folder that holds another run, unless `overwrite` is set. Nothing is written before `claim`.

    Args:
        fingerprint: a hash of the run's model, network and settings.
    """

    def __init__(self, path: Path, fingerprint: str, overwrite: bool) -> None:
        self.path = path
        self._record = json.dumps({"fingerprint": fingerprint})
        self._ours = not overwrite and self.has_run(path) and (path / _RUN_FILE).read_bytes() == self._record.encode()
        if not self._ours:
            check_output_dir(path, overwrite)

    @staticmethod
    def has_run(path: Path) -> bool:
        return (path / _RUN_FILE).is_file()

    @property
    def finished(self) -> bool:
        return self._ours and (self.path / RESULTS_FILE).is_file()

    def checkpoint_to_resume(self, wanted: str | Path | bool | None) -> Path | None:
        """The checkpoint at the path `wanted`, or else this run's latest whole one."""
        whole = [folder for folder in self._checkpoints() if self._ours and (folder / TRAINER_STATE_NAME).is_file()]
        if not wanted or str(wanted).lower() == "true":
            return whole[-1] if whole else None
        if Path(str(wanted)).resolve() not in [folder.resolve() for folder in whole]:
            raise ValueError(
                f"{wanted} is no checkpoint of this run. To start from it, give it as --model_name_or_path."
            )
        return Path(str(wanted))

    def claim(self) -> None:
        """Make the folder this run's, just before its first write: a run that fails sooner destroys nothing."""
        if self._ours:
            return
        (self.path / RESULTS_FILE).unlink(missing_ok=True)
        for folder in self._checkpoints():
            shutil.rmtree(folder)
        with staged(self.path) as scratch:
            (scratch / _RUN_FILE).write_text(self._record, encoding="utf-8")
        self._ours = True

    def _checkpoints(self) -> list[Path]:
        folders = [folder for folder in self.path.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", folder.name)]
        return sorted(folders, key=lambda folder: int(folder.name.removeprefix("checkpoint-")))
