"""The manifests of older models and prepared data, and the identities of older runs, as today's."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.config_loading import flatten
from lightning_ccf.store.migrations.configs import VERSION, VERSION_KEY, migrated, version_of_defaults

# What the manifests of older recommenders, and of their logs, left unsaid.
_OF_A_MODEL: dict[str, Any] = {"fields": [], "rankers": {}, "before": {}, "through": 0, "times": None}
_OF_A_LOG: dict[str, Any] = {
    **dict.fromkeys(("context", "item_attributes", "user_features", "other_columns", "deliveries"), ()),
    "item_codes": 0,
    "uncounted": 0,
    "columns": {},
    "lost_likes": {},
    "times": None,
}


def migrated_manifest(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Its `version` stays, and migrating it again changes nothing."""
    version, changes = manifest[VERSION_KEY], dict[str, Any]()
    if isinstance(manifest.get("config"), dict):
        changes["config"] = migrated(manifest["config"], version)
    if isinstance(manifest.get("settings"), dict) and version < VERSION:
        settings = flatten(migrated(manifest["settings"], version, manifest.get("task")))
        changes["settings"] = {k: v for k, v in settings.items() if k == "seed" or k.startswith("data.")}
    if "sizes" not in manifest:
        changes["sizes"] = dict.fromkeys(_files_of_version_1(manifest))
    manifest = {**manifest, **changes}
    # An index and a simulator's truth have versions of their own, and no task.
    if version == VERSION or "task" not in manifest:
        return manifest
    if isinstance(manifest.get("profile"), dict):
        profile = _migrated_profile(manifest["profile"])
        return {"whole_profile": profile, **manifest, "profile": profile}
    if "config" in changes:
        constraint = {"constraint": manifest.get("constraint", changes["config"].get("constraint"))}
        return {**_OF_A_MODEL, **manifest, **migrated(constraint, version)}
    return {**_OF_A_LOG, "day_first": changes.get("settings", {}).get("data.day_first"), **manifest}


def _migrated_profile(profile: dict[str, Any]) -> dict[str, Any]:
    """A forecaster's plain quantiles had the reach of its randomized ones."""
    shape = profile.get("target", {}).get("shape")
    if not shape:
        return profile
    return profile | {"target": profile["target"] | {"shape": {"plain_reach": shape.get("reach"), **shape}}}


def _files_of_version_1(manifest: Mapping[str, Any]) -> list[str]:
    """That version recorded no sizes. Its files' names follow from the rest of the manifest."""
    if "config" in manifest:
        return ["weights.safetensors", *manifest.get("checksums", ())]
    names = [name for files in manifest.get("files", {}).values() for name in files]
    if isinstance(shards := manifest.get("shards"), int):
        names += [f"shards/{kind}-{n:05d}.parquet" for kind in ("users", "events") for n in range(shards)]
        names += ["items.parquet", *(["item_features.parquet"] if manifest.get("item_features") else [])]
    return names


def migrated_identity(identity: Mapping[str, Any]) -> dict[str, Any]:
    """With the `version` whose defaults the run began from."""
    if "settings" not in identity:
        return dict(identity)
    version = identity.get(VERSION_KEY, 2 if "written_by" in identity else 1)
    # A search's task is `tune recommender`.
    settings = migrated(identity["settings"], version, identity["settings"]["task"].split()[-1])
    for plan in ("tune", "compare"):
        # Version 1 stored a digest of the plan, which any later option would change.
        settings.get(plan, {}).pop("digest", None)
    return {**identity, VERSION_KEY: version_of_defaults(identity["settings"], version), "settings": settings}
