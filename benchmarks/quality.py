"""Every task, for linklm and for sentence-transformers after the same two minutes of training on MiniLM.

Models and scores are kept in the work folder, so a stopped run goes on, and a trial costs only its own training.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from baselines import load_peer, train_peer
from common import BACKBONES, NETWORKS, PEER_SETTINGS, cases, parser, precision, print_row
from transformers import AutoTokenizer

import linklm
from linklm import Network
from linklm.studies.run import PATTON_ABLATIONS

MINUTES = 2
PEER = "sentence-transformers"
SMOOTHED = ["backbone, smoothed", f"{PEER}, smoothed"]
LABEL_BASELINES = ["BM25", "backbone", "backbone, smoothed"]
# A row's title, its task and score, our system, and the baselines of which the best counts.
ROWS = [
    ("link MRR, `embed` / fine-tuned peer", "links", "link_mrr", "model", [PEER]),
    ("link MRR, `embed` / smoothed peer", "links", "link_mrr", "model", [f"{PEER}, smoothed"]),
    ("link MRR, `recommend` / best", "links", "link_mrr", "model, recommend", [PEER, *SMOOTHED, "Adamic-Adar"]),
    ("new-node MRR, `embed` / fine-tuned peer", "links", "new_node_mrr", "model", [PEER]),
    ("8-shot macro-F1 / best smoothed probe", "classification", "macro_f1", "model", SMOOTHED),
    ("16-shot R@50 / best", "retrieval", "recall@50", "model", LABEL_BASELINES),
    ("32-shot NDCG@10 / best", "reranking", "ndcg@10", "model", LABEL_BASELINES),
    ("second-relation MRR / fine-tuned peer", "second relation", "mrr", "model", [PEER]),
]
COLUMNS = list(dict.fromkeys((task, score) for _, task, score, _, _ in ROWS))
# Scores by task, system and name.
Report = dict[str, dict[str, dict[str, float]]]


def ours(network: Network, folder: Path, seed: int, **settings: Any) -> Path:
    if not (folder / "train_results.json").exists():
        quiet: dict[str, Any] = {"save_strategy": "no", "disable_tqdm": True}
        linklm.pretrain(network, output_dir=folder, max_minutes=MINUTES, seed=seed, **quiet, **settings)
    return folder


def peer(network: Network, folder: Path, seed: int, rival: Path) -> Path:
    if not (folder / "modules.json").exists():
        model, (batch_size, rate) = load_peer(BACKBONES["minilm"]), PEER_SETTINGS["minilm"]
        model.max_seq_length = AutoTokenizer.from_pretrained(rival).model_max_length
        with tempfile.TemporaryDirectory() as scratch:
            train_peer(
                model,
                network,
                precision(),
                scratch,
                batch_size=batch_size,
                learning_rate=rate,
                seconds=60 * MINUTES,
                seed=seed,
            )
        model.save(str(folder))
    return folder


def scored(model: Path, network: Network, split: str, seed: int, rival: Path | None) -> Report:
    """Each model gets three draws of the few-shot examples, which no other seed's model gets."""
    path = model.with_name(f"{model.name}-{split}.json")
    if not path.exists():
        beside: dict[str, Any] = {"compare": [rival]} if rival else {"baselines": False}
        linklm.evaluate(model, network, split=split, seed=3 * seed, output=path, **beside)
    tasks = json.loads(path.read_text(encoding="utf-8"))["tasks"]
    return {
        "second relation" if title.startswith("links:") else title: {
            system.replace(str(rival), PEER): scores for system, scores in result["scores"].items()
        }
        for title, result in tasks.items()
    }


def points(reports: list[Report], task: str, system: str, score: str) -> np.ndarray | None:
    found = [report.get(task, {}).get(system, {}).get(score) for report in reports]
    return None if None in found else 100 * np.array(found)


def headline(reports: list[Report], task: str, score: str, system: str, rivals: list[str]) -> str:
    if (own := points(reports, task, system, score)) is None:
        return ""
    best = max(np.mean(points(reports, task, rival, score)) for rival in rivals)  # type: ignore[arg-type]
    gain = f"{own.mean() / best:.2f}x" if "mrr" in score else f"{own.mean() - best:+.1f}"
    digits = 1 + (best < 2)
    return f"**{gain}**: {own.mean():.{digits}f} ± {own.std(ddof=len(own) > 1):.{digits}f} / {best:.{digits}f}"


def print_systems(name: str, systems: dict[str, tuple[list[Report], str]]) -> None:
    print()
    print_row([name, *(f"{task}: {score}" for task, score in COLUMNS)])
    for title, (reports, system) in systems.items():
        cells = [points(reports, task, system, score) for task, score in COLUMNS]
        print_row([title, *("" if cell is None else f"{cell.mean():.1f}" for cell in cells)])


def main() -> None:
    flags = parser(__doc__, [*NETWORKS, "python-api"], backbones=["minilm"])
    flags.add_argument("work", type=Path, help="where to keep the models and scores")
    flags.add_argument("--split", choices=["validation", "test"], default="test")
    flags.add_argument("--seeds", type=int, default=3)
    flags.add_argument("--ablations", action="store_true", help="also train without each part, with the first seed")
    flags.add_argument("--train_only", action="store_true")
    args = flags.parse_args()
    score: Callable[..., Report] = (lambda *_: {}) if args.train_only else scored
    reports: dict[str, list[Report]] = {}
    for _, name, network in cases(args):
        work = args.work / name
        for seed in range(args.seeds):
            model = ours(network, work / f"linklm-{seed}", seed)
            rival = peer(network, work / f"peer-{seed}", seed, model)
            reports.setdefault(name, []).append(score(model, network, args.split, seed, rival))
        names = dict.fromkeys(system for task in reports[name][0].values() for system in task)
        print_systems(name, {system: (reports[name], system) for system in names})
        if args.ablations:
            parts = {"whole": reports[name][:1]}
            for title, settings in PATTON_ABLATIONS.items():
                model = ours(network, work / title.replace(" ", "-"), 0, **settings)
                parts[title] = [score(model, network, args.split, 0, None)]
            views = ["model", "model, no smoothing", "model, recommend"]
            print_systems(name, {f"{title}: {view}": (parts[title], view) for view in views for title in parts})
    print()
    print_row(["", *reports])
    for title, *row in ROWS:
        print_row([title, *(headline(each, *row) for each in reports.values())])  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
