"""A run's output folder: whose it is, whether the run is finished, and where it resumes."""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers.trainer import TRAINER_STATE_NAME

from ..checkpoints import RUN_FILE, recorded
from ..outputs import check_output_dir, files_in, staged
from ..publishing.hub import Repository

RESULTS_FILE = "train_results.json"


class RunFolder:
    """Refuses a folder that holds another run, unless `overwrite` is set. Nothing is written before `claim`.

    Args:
        fingerprint: a hash of the run's model, network and settings.
        repository: where the finished run is uploaded, if anywhere.
        notes: kept beside it, for `checkpoints.recorded`.
    """

    def __init__(
        self, path: Path, fingerprint: str, overwrite: bool, repository: Repository | None = None, **notes: str | None
    ) -> None:
        self.path, self.fingerprint, self.overwrite, self._repository = path, fingerprint, overwrite, repository
        self._record = {"fingerprint": fingerprint, **notes}
        self._ours = not overwrite and recorded(path, "fingerprint") == fingerprint
        if not self._ours:
            check_output_dir(path, overwrite)
        if repository:
            repository.create()

    @staticmethod
    def check(path: Path, model: str | Path, overwrite: bool) -> None:
        """The refusals that need no fingerprint, and so can come before any slow work."""
        if not (path / RUN_FILE).is_file():
            check_output_dir(path, overwrite)
        if path.resolve() in Path(model).resolve().parents and Path(model).exists():
            raise ValueError(f"{model} lies inside {path}, and would be lost: choose another --output_dir.")

    @property
    def finished(self) -> bool:
        return self._ours and (self.path / RESULTS_FILE).is_file()

    def earlier_results(self, show: Callable[[dict[str, Any]], None]) -> dict[str, Any]:
        """Those of a finished run, after showing them and saying that it is one."""
        results = json.loads((self.path / RESULTS_FILE).read_bytes())
        show(results)
        print(f"This run is already finished, in {self.path}. To train it again, add --overwrite.")
        self._upload()
        return results

    @contextmanager
    def finishing(self, results: dict[str, Any], card: str) -> Iterator[Path]:
        """Give a scratch folder for the model's files. They move in with the card, and the results go last."""
        self.claim()
        with staged(self.path, last=RESULTS_FILE) as scratch:
            yield scratch
            (scratch / "README.md").write_text(card, encoding="utf-8")
            (scratch / RESULTS_FILE).write_text(json.dumps(results, indent=2), encoding="utf-8")
            (scratch / RUN_FILE).write_text(json.dumps({**self._record, "files": files_in(scratch)}), encoding="utf-8")
        print(f"Saved the model in {self.path}")
        self._upload()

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
        self.remove_checkpoints()
        with staged(self.path) as scratch:
            (scratch / RUN_FILE).write_text(json.dumps(self._record), encoding="utf-8")
        self._ours = True

    def remove_checkpoints(self) -> None:
        for folder in self._checkpoints():
            shutil.rmtree(folder)

    def _upload(self) -> None:
        """Only what `finishing` wrote, without the run's record, which can hold a local path."""
        if self._repository:
            self._repository.upload(self.path, recorded(self.path, "files"))

    def _checkpoints(self) -> list[Path]:
        folders = [folder for folder in self.path.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", folder.name)]
        return sorted(folders, key=lambda folder: int(folder.name.removeprefix("checkpoint-")))
