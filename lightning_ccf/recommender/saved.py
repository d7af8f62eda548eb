"""The saved recommender: a manifest with the config, safetensors weights and the item vocabulary."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from lightning_ccf.artifacts.run_folder import RunFolder
from lightning_ccf.core.config_loading import differences, validate
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.formats import MODEL, PREPARED
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.config import RecommenderConfig

if TYPE_CHECKING:
    from lightning_ccf.recommender.nn.model import RecommenderModel
    from lightning_ccf.recommender.plan import Plan

_WEIGHTS = "weights.safetensors"
_ITEMS = "items.parquet"
_MANIFEST_KEYS = ("config", "loss", "checksums")


@dataclass(frozen=True, eq=False)
class SavedRecommender:
    folder: Location
    manifest: dict[str, Any]

    @classmethod
    def write(
        cls, folder: Location, config: RecommenderConfig, plan: "Plan", items: pa.Table, weights: Location
    ) -> None:
        vocabulary = pa.BufferOutputStream()
        pq.write_table(items, vocabulary)
        files = {_ITEMS: vocabulary.getvalue().to_pybytes(), _WEIGHTS: weights.read_bytes()}
        for name, content in files.items():
            (folder / name).write_bytes(content)
        checksums = {name: zlib.crc32(content) for name, content in files.items()}
        manifest = {
            "task": "recommender",
            "config": config.plain(),
            "loss": plan.loss,
            "fields": plan.fields.described,
            "checksums": checksums,
        }
        MODEL.write_manifest(folder, manifest)

    @classmethod
    def open(cls, folder: Location) -> "SavedRecommender":
        manifest = MODEL.read_manifest(folder)
        if manifest.get("task") != "recommender":
            raise InputError(
                f"The model at {folder} is a {manifest.get('task')}, and this needs a recommender."
            )
        if missing := [key for key in _MANIFEST_KEYS if key not in manifest]:
            raise MODEL.damaged(folder, f"its manifest has no `{missing[0]}`")
        return cls(folder, manifest)

    @cached_property
    def config(self) -> RecommenderConfig:
        return validate(RecommenderConfig, self.manifest["config"])

    @property
    def fingerprint(self) -> str:
        return "".join(f"{self.manifest['checksums'][name]:08x}" for name in (_ITEMS, _WEIGHTS))

    @cached_property
    def catalogue(self) -> Catalogue:
        file = self.folder / _ITEMS
        content = file.read_bytes() if file.exists() else b""
        if zlib.crc32(content) != self.manifest["checksums"][_ITEMS]:
            raise MODEL.damaged(self.folder, f"{_ITEMS} is missing or changed")
        return Catalogue(pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).combine_chunks())

    def model(self, backbone: BackboneConfig) -> "RecommenderModel":
        """The caller passes the backbone's config, having made sure that its code may be imported."""
        from lightning_ccf.artifacts.tensor_file import read_tensors
        from lightning_ccf.recommender.fields.field_set import FieldSet
        from lightning_ccf.recommender.nn.model import RecommenderModel

        weights, _ = read_tensors(self.folder / _WEIGHTS, MODEL)
        try:
            model = RecommenderModel.from_weights(
                backbone, weights, FieldSet(self.manifest.get("fields", ()))
            )
        except (KeyError, RuntimeError) as error:
            raise MODEL.damaged(
                self.folder, f"its weights do not fit the backbone {backbone.name}"
            ) from error
        if len(model.table) != len(self.catalogue):
            raise MODEL.damaged(self.folder, "its weights and its items do not match")
        return model


def warm_start_of(config: RecommenderConfig) -> SavedRecommender:
    assert config.train.warm_start is not None
    earlier = SavedRecommender.open(RunFolder.open(config.train.warm_start).model)
    shapes = (
        backbone.model_dump(exclude={"dropout", "fields"})
        for backbone in (earlier.config.backbone, config.backbone)
    )
    if changes := differences(*({"backbone": shape} for shape in shapes)):  # type: ignore[arg-type]
        raise InputError("train.warm_start needs the earlier model's backbone:\n" + "\n".join(changes))
    return earlier


def held_out_rows_are_new(config: RecommenderConfig, log: PreparedLog) -> bool:
    """Whether the warm start's model cannot have been trained on this log's validation and test rows."""
    assert config.train.warm_start is not None
    folder = RunFolder.open(config.train.warm_start).prepared
    if not PREPARED.is_at(folder):
        return False
    old, new = PREPARED.read_manifest(folder), log.manifest
    if all(old[key] == new[key] for key in ("fingerprint", "settings")):
        return True
    if old["split"]["method"] == new["split"]["method"] == "time":
        return bool(old["split"]["validation_from"] <= new["split"]["validation_from"])
    # As a log grows, a user's last likes only move later.
    return bool(old["settings"] == new["settings"] and new["split"]["method"] == "leave_one_out")


def catalogue_for_training(config: RecommenderConfig, log: PreparedLog) -> Catalogue:
    return Catalogue.of(log, warm_start_of(config).catalogue if config.train.warm_start else None)
