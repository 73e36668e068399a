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
    parts = [
        f"{dropped['links_to_unknown_ids']:,} links to unknown ids{such_as(dropped['unknown_id_examples'])}",
        f"{dropped['self_links']:,} self-links",
        f"{dropped['repeated_links']:,} repeated links",
    ]
    if "repeated_nodes" in dropped:
        parts.append(f"{dropped['repeated_nodes']:,} repeated nodes")
    return f"Dropped {', '.join(parts)}."


def such_as(ids: list[str]) -> str:
    return f" (such as {', '.join(repr(node_id[:60]) for node_id in ids)})" if ids else ""
