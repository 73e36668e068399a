"""Each command's seconds on one network, by phase. They run in a user's order, and so share a cache.

python benchmarks/commands.py WORK --source amazon --data_files meta_Magazine_Subscriptions.json.gz
"""

import argparse
import json
from pathlib import Path

from common import BACKBONES, print_row, run_command
from phases import MARKS

from linklm import Network

_BOTH = "--model model --network network"
_TRAINING = "--network network --model_name_or_path {backbone} --disable_tqdm true --overwrite"
COMMANDS = {
    "prepare": "prepare {source} --output_dir network --overwrite",
    "pretrain": f"pretrain {_TRAINING} --max_minutes 0.5 --output_dir model",
    "embed": f"embed {_BOTH} --output vectors.parquet",
    "recommend": f"recommend {_BOTH} --output links.csv",
    "recommend, one text": f"recommend {_BOTH} --text networks --output links.csv",
    "finetune, classes": f"finetune --task classification {_BOTH} --output_dir classes --overwrite",
    "predict, classes": "predict --model classes --network network --output classes.csv",
    "finetune, tags": f"finetune --task retrieval {_BOTH} --output_dir tags --overwrite",
    "predict, tags": "predict --model tags --network network --output tags.csv",
    "evaluate": f"evaluate {_BOTH}",
    "summarize": f"summarize {_BOTH} --ids {{ids}} --output summary.csv",
    "plot, map": f"plot --kind map {_BOTH} --output map.png",
    "plot, attention": f"plot --kind attention {_BOTH} --output attention.png",
    "export": f"export {_BOTH} --output_dir encoder --overwrite",
    "train-smrc": f"train-smrc {_TRAINING} --max_minutes 0.5 --output_dir smrc",
}
_CALLED_ONCE = ("pretrain", "train-smrc")


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    flags.add_argument("work", type=Path, help="a new folder. The other flags go to `prepare`, and name whole paths")
    flags.add_argument("--backbone", default=BACKBONES["minilm"])
    flags.add_argument("--only", nargs="+", choices=COMMANDS, default=COMMANDS)
    args, source = flags.parse_known_args()
    args.work.mkdir(parents=True, exist_ok=True)
    seconds, _ = run_command("--help", args.work)
    print(f"--help: {seconds:.2f} s")
    print_row(["", "Command", *MARKS, "Its function, called again"])
    for name in args.only:
        nodes = None if name == "prepare" else Network.load(args.work / "network").nodes
        if nodes and name.endswith("tags") and nodes["tags"].null_count == len(nodes):
            continue
        ids = nodes["id"][:10].to_pylist() if nodes else []
        command = COMMANDS[name].format(source=" ".join(source), backbone=args.backbone, ids=" ".join(ids))
        program = [str(Path(__file__).with_name("phases.py").resolve()), "phases.json", str(2 - (name in _CALLED_ONCE))]
        seconds, _ = run_command(command, args.work.resolve(), program)
        first, *again = json.loads((args.work / "phases.json").read_bytes())
        repeated = [sum(each.values()) for each in again]
        seconds -= sum(repeated)
        # What no sample saw is the interpreter's own start and end.
        first["start-up"] += seconds - sum(first.values())
        print_row([name, *(f"{each:.1f}" for each in [seconds, *(first.get(phase, 0) for phase in MARKS), *repeated])])


if __name__ == "__main__":
    main()
