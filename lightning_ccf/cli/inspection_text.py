"""What `inspect` found, for people."""

from collections.abc import Iterator, Sequence
from typing import Any

from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import listing


def inspection_text(facts: dict[str, Any]) -> str:
    events = facts.get("first_events", [])
    sections = {
        facts["path"]: _aligned(list(_overview(facts))),
        "Guesses (set the key to overrule one)": [_printable(Guess(**guess)) for guess in facts["guesses"]],
        "First events": _aligned([list(event) for event in events[:1]] + [list(e.values()) for e in events]),
        "First rejected rows": [
            _printable("{file}:{line}: {reason}: {text}".format_map(row)) for row in facts["first_rejected"]
        ],
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)


def _overview(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    def count(name: str) -> str:
        return f"{'about ' * (name in facts.get('estimated', ()))}{facts[name]:,}"

    def share(name: str, meaning: str) -> str:
        return f"{count(name)} ({facts[name] / facts['rows']:.1%}){meaning}"

    yield "files", count("files")
    yield "columns", ", ".join(f"{role}={name}" for role, name in facts["columns"].items())
    used = {*facts["columns"].values(), *facts.get("numeric", ()), *facts.get("categorical", ())}
    if unused := [name for name in facts["all_columns"] if name not in used]:
        yield "not used", listing(unused)
    yield "rows", count("rows")
    reasons = ", ".join(f"{number:,} {reason}" for reason, number in facts["rejected_by_reason"].items())
    yield "rejected", count("rejected") + (f" ({reasons})" if reasons else "")
    if facts["task"] == "forecaster":
        yield from ((kind, listing(facts[kind]) or "none") for kind in ("numeric", "categorical"))
        yield "missing", listing([f"{name} ({gaps:,})" for name, gaps in facts["missing"].items()]) or "none"
    else:
        for name in ("users", "items"):
            alike = facts[f"lookalike_{name}"]
            note = f" ({alike:,} kept apart from another only by case or character width)" if alike else ""
            yield name, count(name) + note
        yield "likes", share("likes", "")
        if facts["rating_range"]:
            yield "ratings", "{:g} to {:g}".format(*facts["rating_range"])
        if facts["time_range"]:
            yield "time unit", facts["time_unit"]
            yield "times", "{} to {}".format(*facts["time_range"])
            yield "ties", share("ties", " share their time with another event of the same user")
        yield "split", facts["split"]
        yield "repeats", share("repeats", " repeat a pair of user and item")
    yield "memory", f"about {facts['training_memory_bytes'] / 2**30:.1f} GiB for each training worker"


def _aligned(rows: Sequence[Sequence[Any]]) -> list[str]:
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _printable(value: object) -> str:
    """A file's control characters must not reach the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))
