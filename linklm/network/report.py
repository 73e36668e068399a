"""A network's counts, in words."""

from typing import Any


def describe(report: dict[str, Any]) -> str:
    """What `Network.report` gives, as a few lines."""
    links = ", ".join(f"{count:,} {split}" for split, count in report["links"].items())
    lines = [
        f"Kept {report['nodes']:,} nodes: {report['isolated_nodes']:,} isolated, "
        f"{report['new_nodes']:,} held out as new.",
        f"Kept {sum(report['links'].values()):,} links: {links}.",
    ]
    if len(report["links_by_relation"]) > 1:
        relations = ", ".join(f"{count:,} {name!r}" for name, count in report["links_by_relation"].items())
        lines.append(f"Rows by relation: {relations}.")
    return "\n".join([*lines, describe_dropped(report["dropped"])])


def describe_dropped(dropped: dict[str, Any]) -> str:
    counts = {name: count for name, count in dropped.items() if isinstance(count, int)}
    unknown = counts.pop("links_to_unknown_ids")
    parts = [
        f"{unknown:,} links to unknown ids{such_as(dropped['unknown_id_examples'])}",
        f"{counts.pop('self_links'):,} self-links",
        *(f"{counts.pop(name):,} {name.replace('_', ' ')}" for name in list(counts) if name.startswith("repeated_")),
    ]
    others = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)
    lines = [f"Dropped {', '.join(parts)}."]
    if unknown:
        lines.append(f"Those links matched none of the nodes' ids{such_as(dropped['node_id_examples'])}.")
    return "\n".join([*lines, f"The source had {others}."] if others else lines)


def such_as(ids: list[str]) -> str:
    return f" (such as {', '.join(repr(node_id[:60]) for node_id in ids)})" if ids else ""
