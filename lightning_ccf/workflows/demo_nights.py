"""The demo's nights: a sound file is learned and promoted, and a mangled one is never served."""

from typing import Any

from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.store.promoted import PromotedFolder


def two_nights(run: str, events: Any, folder: Location) -> str:
    from lightning_ccf import promote, recommend, update

    live, lines = str(folder / "live"), []
    # A second demo in this folder finds the sound night's model current, which is newer than the run's.
    if PromotedFolder(folder / "live").current() is None:
        promote(run, to=live)
    nights = {"sound": events, "mangled": events.assign(item=events["item"].str.upper())}
    for name, delivered in nights.items():
        try:
            update(run, data=delivered, out=str(folder / f"{name}-night"))
            promote(str(folder / f"{name}-night"), to=live)
            lines.append(f"A night with a {name} file: {len(delivered)} events are learned, and served.")
        except LccfError as error:
            if name == "sound":
                raise
            lines.append(f"A night with a {name} file is refused, and the model stays:\n{error}")
    lists = recommend(live, users="u0", k=5, new_only=True, at_most="genre=2", reasons=True)
    assert lists is not None
    shown = lists[["rank", "item", "reason", "because_of"]].fillna("").to_string(index=False)
    return "\n".join([*lines, f"New items for u0, at most two of a genre:\n{shown}"])
