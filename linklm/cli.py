"""The `linklm` command. Each subcommand hands the flags that were given to the function of the same name."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import linklm


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = _Parser(prog="linklm", description="Language models for linked documents.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (summary, add_flags, _) in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        # Listing a command's flags can import torch, which the other commands must not wait for.
        if name in argv[:1]:
            _use_all_cores()
            add_flags(command)
    flags = vars(parser.parse_args(argv))
    name = flags.pop("command")
    _hide_library_bars()
    try:
        _COMMANDS[name][2](**flags)
    except (ValueError, OSError, FloatingPointError) as error:
        parser.exit(1, f"linklm {name}: {' '.join(str(error).splitlines())}\n")
    except KeyboardInterrupt:
        parser.exit(130, f"linklm {name}: interrupted.\n")


def _use_all_cores() -> None:
    """`accelerate launch` limits even a lone process to one thread. This must run before torch is imported."""
    launched_alone = "ACCELERATE_MIXED_PRECISION" in os.environ and "WORLD_SIZE" not in os.environ
    if launched_alone and os.environ.get("OMP_NUM_THREADS") == "1":
        del os.environ["OMP_NUM_THREADS"]


def _hide_library_bars() -> None:
    """Those for each table built and each model saved would bury the report. Downloads keep theirs."""
    import datasets

    datasets.disable_progress_bars()
    if transformers := sys.modules.get("transformers"):
        transformers.logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **{**kwargs, "disable": True}))


def _column_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("columns")
    group.add_argument("--id_column", metavar="C", help="default: id")
    group.add_argument("--text_columns", nargs="+", metavar="C", help="joined with spaces; default: text")
    group.add_argument("--source_column", metavar="C", help="default: source")
    group.add_argument("--target_column", metavar="C", help="default: target")
    group.add_argument("--relation_column", metavar="C", help="default: relation, if there is one")
    group.add_argument("--encoding", help="of CSV and TSV files, such as cp1252; default: utf-8")
    return group


def _prepare_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nodes", metavar="F", help="the table of texts: CSV, TSV, JSON Lines or Parquet")
    parser.add_argument("--edges", metavar="F", help="the table of links")
    parser.add_argument("--source", help="a built-in network in place of the two tables: python-api")
    parser.add_argument("--output_dir", metavar="D", required=True)
    parser.add_argument("--relations", nargs="+", metavar="R", help="the network's own relations, if it has several")
    parser.add_argument("--seed", type=int, help="decides which links are held out; default: 0")
    parser.add_argument("--overwrite", action="store_true", help="write into a folder that is not empty")
    columns = _column_flags(parser)
    columns.add_argument("--label_column", metavar="C", help="default: label, if there is one")
    columns.add_argument("--tags_column", metavar="C", help="default: tags, if there is one")
    columns.add_argument("--tag_separator", metavar="S", help="default: the first of ; | , that the tags hold")
    columns.add_argument("--split_column", metavar="C", help="of the edges; default: split, if there is one")


def _pretrain_flags(parser: argparse.ArgumentParser) -> None:
    from transformers import HfArgumentParser, TrainingArguments

    from .training.recipes import DEFAULT_BACKBONE, RECIPES, Recipe

    parser.add_argument("--network", metavar="N", help="a prepared network's folder or Hub id; default: python-api")
    parser.add_argument("--output_dir", metavar="D", required=True)
    parser.add_argument("--model_name_or_path", metavar="M", help=f"the backbone; default: {DEFAULT_BACKBONE}")
    parser.add_argument("--tokenizer_name", metavar="T", help="default: the backbone's")
    parser.add_argument("--recipe", choices=list(RECIPES), help="sets the defaults of the flags below")
    parser.add_argument("--max_minutes", type=float, metavar="T", help="train for this long")
    parser.add_argument("--overwrite", action="store_true", help="replace another run in the folder")
    for title, settings in [("recipe", Recipe), ("TrainingArguments", TrainingArguments)]:
        group = parser.add_argument_group(title)
        for action in HfArgumentParser(settings, add_help=False)._actions:  # type: ignore[arg-type]
            if action.dest != "output_dir":
                # A flag that is not given must not hide the recipe's value behind the dataclass's.
                action.default = argparse.SUPPRESS
                group._add_action(action)


def _embed_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M", required=True, help="a checkpoint's folder or Hub id")
    parser.add_argument("--network", metavar="N", help="a prepared network's folder or Hub id")
    parser.add_argument("--output", metavar="F", required=True, help="ends in .parquet, .csv or .jsonl")
    parser.add_argument("--new_nodes", metavar="F", help="embed these documents, and not the network's own")
    parser.add_argument("--new_edges", metavar="F", help="their links, to the network or to each other")
    parser.add_argument("--text", dest="texts", nargs="+", metavar="T", help="embed these bare texts")
    parser.add_argument("--no_smoothing", dest="smoothing", action="store_false", help="mix in no further hops")
    parser.add_argument("--max_length", type=int, metavar="L", help="tokens a text; default: as in training")
    parser.add_argument("--bf16", nargs="?", const=True, type=_boolean, help="true or false; default: by the hardware")
    parser.add_argument("--use_cpu", action="store_true")
    _column_flags(parser)


def _boolean(word: str) -> bool:
    from transformers.hf_argparser import string_to_bool

    return string_to_bool(word)


def _prepare(**flags: Any) -> None:
    from .network.report import describe

    print(describe(linklm.prepare(**flags).report()))
    print(f"Saved the network in {flags['output_dir']}")


def _embed(**flags: Any) -> None:
    print(f"Saved {len(linklm.embed(**flags)):,} vectors in {flags['output']}")


_COMMANDS: dict[str, tuple[str, Callable[[argparse.ArgumentParser], None], Callable[..., object]]] = {
    "prepare": ("Make a network from a table of texts and a table of links.", _prepare_flags, _prepare),
    "pretrain": (
        "Adapt an encoder to a network with PATTON.",
        _pretrain_flags,
        lambda **flags: linklm.pretrain(**flags),
    ),
    "embed": ("Write a vector for each node, or for new texts.", _embed_flags, _embed),
}
