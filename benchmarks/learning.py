"""Link MRR against all nodes, without smoothing: linklm after one minute, and sentence-transformers after two."""

import tempfile
from functools import partial
from pathlib import Path

import torch
from baselines import MAX_LENGTH, load_peer, train_peer
from common import BACKBONES, DTYPE, PEER_SETTINGS, cases, parser, print_row

from linklm import Network
from linklm.encoding.encoder import Encoder
from linklm.ranking import HeldOutLinks
from linklm.training.pretrain import build_trainer


def ours(backbone: str, network: Network, folder: str, minutes: float, seed: int) -> tuple[int, torch.Tensor]:
    quiet = {"save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "max_length": MAX_LENGTH, "seed": seed}
    trainer = build_trainer(network, Path(folder), BACKBONES[backbone], None, "default", minutes, **quiet)
    trainer.train()
    vectors = Encoder(trainer.pretraining.patton, DTYPE).embed(trainer.collator.tokens, trainer.collator.graph)
    return trainer.progress.counts.pairs, vectors


def peer(backbone: str, network: Network, folder: str, minutes: float, seed: int) -> tuple[int, torch.Tensor]:
    model = load_peer(BACKBONES[backbone])
    batch_size, rate = PEER_SETTINGS[backbone]
    pairs, _ = train_peer(
        model, network, DTYPE, folder, batch_size=batch_size, learning_rate=rate, seconds=60 * minutes, seed=seed
    )
    vectors = model.to(DTYPE).encode(network.nodes["text"].to_pylist(), batch_size=128, convert_to_tensor=True)
    return pairs, torch.nn.functional.normalize(vectors.float())


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--split", choices=["validation", "test"], default="test")
    flags.add_argument("--seed", type=int, default=0)
    args = flags.parse_args()
    print_row(["backbone", "network", "system", "minutes", "pairs", "linked nodes", "new nodes"])
    for backbone, name, network in cases(args):
        held_out = HeldOutLinks(network, args.split)
        for system, train, minutes in [("linklm", ours, 1), ("sentence-transformers", peer, 2)]:
            with tempfile.TemporaryDirectory() as folder:
                pairs, vectors = train(backbone, network, folder, minutes, args.seed)
            scores = held_out.score(partial(torch.Tensor.__getitem__, vectors))
            print_row([backbone, name, system, minutes, f"{pairs:,}", *(f"{100 * mrr:.1f}" for mrr in scores.values())])


if __name__ == "__main__":
    main()
