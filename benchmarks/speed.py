"""Pairs trained and texts embedded a second, beside the baselines, in interleaved rounds at one precision."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from baselines import MAX_LENGTH, PADDED_BATCH, PaddedBaseline, load_peer, train_peer
from common import BACKBONES, DTYPE, cases, parser, print_row
from transformers import AutoTokenizer

from linklm import Embedder, Network
from linklm.training.pretrain import build_trainer
from linklm.training.recipes import RECIPES

Contenders = dict[str, Callable[[], float]]
MAX_TEXTS = 4096
RATIOS = [
    ("default recipe", "padded training"),
    ("default recipe", "peer training"),
    ("paper recipe", "padded training"),
    ("paper recipe, batch 32", "padded training"),
    ("network embedding", "padded embedding"),
    ("paper network embedding", "padded embedding"),
    ("text embedding", "peer encode"),
    ("text embedding", "peer encode, tuned"),
]


def rate(work: Callable[[], int]) -> float:
    start = time.perf_counter()
    return work() / (time.perf_counter() - start)


def repeated(work: Callable[[], int], seconds: float) -> float:
    """The rate of `work` over at least `seconds`."""
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        count += work()
    return count / elapsed


def training(backbone: str, network: Network, folder: Path, seconds: float) -> Contenders:
    padded, peer = PaddedBaseline(backbone, network, DTYPE), load_peer(backbone)
    padded.train(1)

    def ours(recipe: str, **settings: int) -> float:
        # A new trainer, so that every round pays for filling the neighbour store.
        quiet = {
            "save_strategy": "no",
            "disable_tqdm": True,
            "use_cpu": True,
            "max_length": MAX_LENGTH,
            "max_steps": 10**6,
        }
        trainer = build_trainer(network, folder, backbone, None, recipe, seconds / 60, **quiet, **settings)
        trainer.train()
        return trainer.progress.counts.pairs / trainer.progress.counts.seconds

    def peer_rate() -> float:
        pairs, taken = train_peer(peer, network, DTYPE, str(folder), batch_size=64, learning_rate=1e-5, seconds=seconds)
        return pairs / taken

    return {
        "paper recipe": lambda: ours("paper"),
        "paper recipe, batch 32": lambda: ours("paper", per_device_train_batch_size=PADDED_BATCH),
        "padded training": lambda: repeated(lambda: padded.train(1), seconds),
        "default recipe": lambda: ours("default"),
        "peer training": peer_rate,
    }


def embedders(backbone: str, folder: Path) -> dict[str, Embedder]:
    """Each recipe's model, untrained: the weights' values do not change the time."""
    for name, recipe in RECIPES.items():
        recipe.start_model(backbone).save_pretrained(folder / name)
        AutoTokenizer.from_pretrained(backbone).save_pretrained(folder / name)
    return {name: Embedder(folder / name, MAX_LENGTH, use_cpu=True, progress=False) for name in RECIPES}


def network_embedding(backbone: str, network: Network, folder: Path, seconds: float) -> Contenders:
    padded, ours = PaddedBaseline(backbone, network, DTYPE), embedders(backbone, folder)
    padded.embed(PADDED_BATCH)
    return {
        "network embedding": lambda: rate(lambda: len(ours["default"].encode_network(network))),
        "padded embedding": lambda: repeated(lambda: padded.embed(PADDED_BATCH), seconds),
        "paper network embedding": lambda: rate(lambda: len(ours["paper"].encode_network(network))),
    }


def text_embedding(backbone: str, network: Network, folder: Path, seconds: float) -> Contenders:
    ours, texts = embedders(backbone, folder)["default"], network.nodes["text"][:MAX_TEXTS].to_pylist()
    stock, tuned = load_peer(backbone, DTYPE, "sdpa"), load_peer(backbone, DTYPE)
    return {
        "peer encode": lambda: rate(lambda: len(stock.encode(texts))),
        "text embedding": lambda: rate(lambda: len(ours.encode(texts))),
        "peer encode, tuned": lambda: rate(lambda: len(tuned.encode(texts, batch_size=128))),
    }


PARTS = {"training": training, "network": network_embedding, "text": text_embedding}


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    flags.add_argument("--rounds", type=int, default=3)
    flags.add_argument("--seconds", type=float, default=10, help="of each turn whose work has no natural end")
    flags.add_argument("--skip", nargs="+", default=[], metavar="CONTENDER")
    args = flags.parse_args()
    print_row(["backbone", "network", "ratio", "median", "range", f"a second, in {DTYPE}"])
    for backbone, name, network in cases(args):
        for part in args.parts:
            with tempfile.TemporaryDirectory() as folder:
                contenders = PARTS[part](BACKBONES[backbone], network, Path(folder), args.seconds)
                rounds = [
                    {who: run() for who, run in contenders.items() if who not in args.skip} for _ in range(args.rounds)
                ]
            for ours, theirs in RATIOS:
                if ours in rounds[0] and theirs in rounds[0]:
                    ratios = [rates[ours] / rates[theirs] for rates in rounds]
                    medians = (statistics.median(rates[who] for rates in rounds) for who in (ours, theirs))
                    figures = f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"
                    print_row([backbone, name, f"{ours} / {theirs}", *figures, "{:,.1f} / {:,.1f}".format(*medians)])


if __name__ == "__main__":
    main()
