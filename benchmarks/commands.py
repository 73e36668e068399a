"""Each command's seconds on one network, from a new process, with an empty cache and then with a filled one."""

import argparse
import shutil
import tempfile
from pathlib import Path

from common import print_row, run_command

COMMANDS = {
    "--help": "--help",
    "embed": "embed {both} --output vectors.parquet",
    "embed, one text": "embed --model {model} --text networks --output vectors.parquet",
    "finetune, 8-shot classes": "finetune --task classification --shots 8 {both} --output_dir classes --overwrite",
    "predict, classes": "predict --model classes --network {network} --output classes.csv",
    "finetune, 16-shot tags": "finetune --task retrieval --shots 16 {both} --output_dir tags --overwrite",
    "predict, tags": "predict --model tags --network {network} --output tags.csv",
    "finetune, 32-shot links": "finetune --task links --shots 32 {both} --output_dir links --overwrite",
    "recommend": "recommend {both} --output links.csv",
    "evaluate": "evaluate {both}",
    "plot, map": "plot --kind map {both} --output map.png",
    "plot, attention": "plot --kind attention {both} --output attention.png",
    "export": "export {both} --output_dir encoder --overwrite",
}
CACHED = ("finetune", "predict", "recommend", "evaluate")


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("model", type=Path, help="a pretrained checkpoint")
    flags.add_argument("network", type=Path, help="its network, with classes, tags and a second relation")
    places = {name: path.resolve() for name, path in vars(flags.parse_args()).items()}
    both = "--model {model} --network {network}".format(**places)
    print_row(["", "seconds", "again"])
    with tempfile.TemporaryDirectory() as folder:
        for name, command in COMMANDS.items():
            shutil.rmtree(Path(folder, "cache"), ignore_errors=True)
            runs = [
                run_command(command.format(both=both, **places), folder) for _ in range(1 + name.startswith(CACHED))
            ]
            print_row([name, *(f"{seconds:.2g}" for seconds, _ in runs)])


if __name__ == "__main__":
    main()
