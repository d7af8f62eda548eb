"""What was found in a table, in words."""

from collections import Counter

from lightning_ccf.data.reading.names import listing
from lightning_ccf.forecaster.config import TableConfig
from lightning_ccf.forecaster.table.dates import date_text
from lightning_ccf.forecaster.table.profile import Profile
from lightning_ccf.forecaster.table.profiling import TableSample

_MANY_SHARED_DRAWS = 0.05


def counted_notes(tally: Counter[str]) -> list[str]:
    """The keys say what holds of the rows that were counted."""
    return [f"Rows {words}: {count:,}" for words, count in tally.items() if count]


def unpriced_in_words(unpriced: float) -> str:
    return (
        "One or two targets lie so far from the rest that they count only in part in the means. If they are "
        f"no mistakes, add {unpriced:.4g} to the average mean."
    )


def target_notes(profile: Profile, config: TableConfig) -> list[str]:
    target, notes = profile.target, []
    if target.yes_or_no:
        notes.append(f"The target is yes or no, and `probability` is the chance that {profile.event_words}")
    elif target.discrete and config.target_kind == "auto":
        notes.append(f"data.target_kind=discrete: it has few or often tied values, {target.step:g} apart")
    if (shape := target.shape) is None or target.yes_or_no:
        return notes
    if shape.atoms and not target.discrete:
        atoms = [f"{at:g} ({share:.1%})" for at, share in zip(shape.atoms, shape.atom_shares, strict=True)]
        notes.append(f"Rows pile up on single values, which get a chance of their own: {listing(atoms, 6)}")
    if shape.far:
        ends = zip(("below", "above"), shape.fences, strict=True)
        beyond = " or ".join(f"{side} {fence:.3g}" for side, fence in ends if fence is not None)
        notes.append(
            f"{sum(group.share for group in shape.far):.2%} of the targets lie {beyond}, far from the rest. "
            "They are learned as real, so mend any that are mistakes"
        )
    if profile.event_words:
        notes.append(f"`probability` is the chance that {profile.event_words}")
    if shape.bounds != (None, None):
        bounds = ",".join("null" if end is None else f"{end:g}" for end in shape.bounds)
        notes.append(f"data.bounds=[{bounds}]: no forecast goes beyond these")
    return notes


def feature_notes(profile: Profile, sample: TableSample) -> list[str]:
    notes = []
    if time := profile.trend_column:
        words = date_text if time in profile.columns.dates else "{:.10g}".format
        ends = profile.numeric[time].quantiles[0], profile.numeric[time].quantiles[-1]
        if strays := [words(end) for end in ends if end not in profile.times]:
            notes.append(
                f"A few times in {time!r} lie far from all others, and end no trend: {listing(strays)}"
            )
    if unused := [name for name, values in profile.categories.items() if not values]:
        notes.append(f"No value repeats in {', '.join(unused)}, so nothing is learned there; see data.ignore")
    if (shared := sample.share_with_shared_keys()) > _MANY_SHARED_DRAWS:
        cause = "id" if profile.columns.id else "features"
        notes.append(
            f"{shared:.0%} of the rows have the same {cause} as another, and so the same r. For each to be "
            "randomized by itself, name a column of distinct ids with data.id"
        )
    return notes
