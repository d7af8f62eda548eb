"""The saved recommender: a manifest with the config, safetensors weights and the item vocabulary."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lightning_ccf.core.config_loading import differences, validate
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.events.times import TimeParser
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.backbones.config import BackboneKeys
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.store.formats import MODEL, PREPARED
from lightning_ccf.store.migrations.retired import RETIRED_BACKBONES
from lightning_ccf.store.run_folder import RunFolder

if TYPE_CHECKING:
    from torch import Tensor

    from lightning_ccf.recommender.network.model import RecommenderModel
    from lightning_ccf.recommender.signals.signal_set import Signals

_WEIGHTS = "weights.safetensors"
_ITEMS = "items.parquet"
_SIGNALS = "signals.safetensors"
_RANKER = "ranker.safetensors"
_ATTRIBUTES = "attributes.parquet"
# A key of the manifest and a column of the items, where the weights are an earlier model's own file.
_SHARES_NETWORK, _NETWORK_ROW = "shares_network", "network_row"
# Larger weights stay in their file, so that the scoring processes of a node share one copy.
_MAPPED_FROM_BYTES = 2**28
_MANIFEST_KEYS = ("config", "loss", "checksums")


@dataclass(frozen=True, eq=False)
class SavedRecommender:
    """A saved model's folder and manifest.

    For each held-out split that it has trained on, the manifest's `before` names a model that has not.
    """

    folder: Location
    manifest: dict[str, Any]

    @classmethod
    def write(
        cls,
        folder: Location,
        about: Mapping[str, Any],
        model: "RecommenderModel | SavedRecommender",
        items: pa.Table,
        signals: "Signals | None",
        attributes: pa.Table | None = None,
        ranker: Mapping[str, "Tensor"] | None = None,
    ) -> "SavedRecommender":
        """Write all files but the manifest, which gets `about`. The model opens only once it is published.

        A saved `model` lends its network, whose file is then shared where the disk allows.
        """
        import torch

        from lightning_ccf.store.tensor_file import write_tensors

        manifest, checksums = {"task": "recommender", **about}, {}
        if isinstance(model, SavedRecommender):
            (model.folder / _WEIGHTS).copy_to(folder / _WEIGHTS, may_link=True)
            manifest[_SHARES_NETWORK], checksums[_WEIGHTS] = True, model.manifest["checksums"][_WEIGHTS]
            rows = model._rows_for(Catalogue(items), signals, attributes)
            items = items.append_column(_NETWORK_ROW, [rows])
        else:
            write_tensors(folder / _WEIGHTS, model.state_dict(), compact=True)
            checksums[_WEIGHTS] = zlib.crc32((folder / _WEIGHTS).read_bytes())
        if signals is not None:
            manifest["signals"], arrays = signals.stored()
            write_tensors(
                folder / _SIGNALS,
                {name: torch.from_numpy(each) for name, each in arrays.items()},
                compact=True,
            )
            checksums[_SIGNALS] = zlib.crc32((folder / _SIGNALS).read_bytes())
        if ranker:
            write_tensors(folder / _RANKER, ranker)
            checksums[_RANKER] = zlib.crc32((folder / _RANKER).read_bytes())
        for name, table in {_ITEMS: items, _ATTRIBUTES: attributes}.items():
            if table is not None:
                pq.write_table(table, stream := pa.BufferOutputStream())
                (folder / name).write_bytes(content := stream.getvalue().to_pybytes())
                checksums[name] = zlib.crc32(content)
        return cls(folder, manifest | {"checksums": checksums})

    def _rows_for(
        self, later: Catalogue, signals: "Signals | None", attributes: pa.Table | None
    ) -> NDArray[np.int32]:
        """Each later item's row in these weights. One that has none takes its closest look-alike's."""
        from lightning_ccf.recommender.signals.look_alikes import LookAlikes

        own = np.arange(len(self.catalogue)) if self._network_rows is None else self._network_rows
        rows = np.append(own, -1)[self.catalogue.indices(later.ids)].astype(np.int32)
        is_described = np.any([each.is_valid() for each in attributes.columns], 0) if attributes else False
        if signals and signals.attributes and len(new := np.flatnonzero((rows < 0) & is_described)):
            alike = LookAlikes.of(new, signals.attributes, later.trained)
            # A new item with events is among its own donors.
            offered = rows[alike.donors]
            rows[new] = offered[np.arange(len(new)), (offered >= 0).argmax(axis=1)]
        return rows

    @property
    def _network_rows(self) -> NDArray[np.int64] | None:
        is_shared = self.manifest.get(_SHARES_NETWORK)
        return np.array(self.catalogue.table[_NETWORK_ROW], np.int64) if is_shared else None

    def publish(self) -> None:
        MODEL.write_manifest(self.folder, self.manifest)

    def copy_to(self, folder: Location) -> None:
        """Copy this model to the folder, without the earlier ones that it holds."""
        for name in self.manifest["checksums"]:
            (self.folder / name).copy_to(folder / name, may_link=True)
        MODEL.write_manifest(folder, self.manifest | {"before": {}})

    def before(self, split: str) -> "SavedRecommender":
        """The model as it was before it trained on the split's rows."""
        name = self.manifest["before"].get(split)
        if name and not MODEL.is_at(self.folder / name):
            raise InputError(
                f"{self.folder / name} is gone, and the served model has learned the {split} rows. A "
                "promoted folder keeps it only until the next promotion. For a run, give its command again."
            )
        return SavedRecommender.open(self.folder / name) if name else self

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
        checksums = self.manifest["checksums"]
        # Shared weights do not show a change of the items' attributes.
        names = sorted(checksums) if self.manifest.get(_SHARES_NETWORK) else (_ITEMS, _WEIGHTS)
        return "".join(f"{checksums[name]:08x}" for name in names)

    @property
    def constraint(self) -> ConstraintConfig:
        """The constraint that these weights were trained under."""
        return validate(ConstraintConfig, self.manifest["constraint"])

    @property
    def learned(self) -> dict[str, Any] | None:
        """What the manifest says of the learned ranker, if the model has one."""
        return self.manifest.get("learned")

    @property
    def tried_by_auto(self) -> dict[str, float]:
        """The validation gains by which `constraint.name=auto` chose."""
        return self.manifest.get("auto", {})

    @property
    def serves_network(self) -> bool:
        """False if the network added nothing, and was therefore neither finished nor caught up."""
        return self.learned is None or self.learned["serves_network"]

    def ranker_weights(self, part: str) -> dict[str, "Tensor"]:
        """The tensors of the `ranker`, or of the baseline's `trees`."""
        from lightning_ccf.store.tensor_file import read_tensors

        tensors = read_tensors(self.folder / _RANKER, MODEL)[0]
        return {
            name.removeprefix(f"{part}/"): each
            for name, each in tensors.items()
            if name.startswith(f"{part}/")
        }

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self._table(_ITEMS))

    @cached_property
    def times(self) -> TimeParser:
        """The parser that reads a request's times as the log's were read."""
        keys = self.config.data
        own = TimeParser(keys.time_unit or "s", False, keys.day_first, keys.time_format, keys.time_zone)
        return TimeParser(**self.manifest["times"]) if self.manifest["times"] else own

    @cached_property
    def attributes(self) -> pa.Table | None:
        """The item table's columns as text, a row for each item of the catalogue."""
        return self._table(_ATTRIBUTES) if _ATTRIBUTES in self.manifest["checksums"] else None

    @cached_property
    def signals(self) -> "Signals":
        """The model's signals. One that was saved without any has only the counts in its catalogue."""
        from lightning_ccf.recommender.signals.signal_set import Signals
        from lightning_ccf.store.tensor_file import read_tensors

        if "signals" not in self.manifest:
            return Signals(self.catalogue)
        arrays = {name: each.numpy() for name, each in read_tensors(self.folder / _SIGNALS, MODEL)[0].items()}
        return Signals.restored(self.catalogue, self.manifest["signals"], arrays)

    def _table(self, name: str) -> pa.Table:
        file = self.folder / name
        content = file.read_bytes() if file.exists() else b""
        if zlib.crc32(content) != self.manifest["checksums"][name]:
            raise MODEL.damaged(self.folder, f"{name} is missing or changed")
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).combine_chunks()

    def model(self, keys: BackboneKeys) -> "RecommenderModel":
        """Load the network. The caller passes the backbone's keys, once its code may be imported."""
        import torch

        from lightning_ccf.recommender.network.fields.field_set import FieldSet
        from lightning_ccf.recommender.network.model import KeptModel, RecommenderModel
        from lightning_ccf.store.tensor_file import read_tensors

        file, backbone = self.folder / _WEIGHTS, keys.filled(self.config.backbone.filled())
        weights, _ = read_tensors(file, MODEL, mapped=(file.info().size or 0) > _MAPPED_FROM_BYTES)
        rows = self._network_rows
        kind = RecommenderModel if rows is None else KeptModel
        try:
            model = kind.from_weights(backbone, weights, FieldSet(self.manifest["fields"]))
        except (KeyError, RuntimeError) as error:
            raise MODEL.damaged(
                self.folder, f"its weights do not fit the backbone {backbone.name}"
            ) from error
        if isinstance(model, KeptModel):
            model.renumber(torch.as_tensor(rows))
        if len(model.table) != len(self.catalogue) if rows is None else len(model.table) <= rows.max():
            raise MODEL.damaged(self.folder, "its weights and its items do not match")
        return model


def warm_start_of(config: RecommenderConfig) -> SavedRecommender:
    """Open the `train.warm_start` model as it was before its catch-ups, whose rows this run may hold out."""
    assert config.train.warm_start is not None
    earlier = SavedRecommender.open(RunFolder.open(config.train.warm_start).model).before("validation")
    if earlier.config.backbone.name in RETIRED_BACKBONES.names:
        raise InputError(
            f"The backbone of {config.train.warm_start} is retired, so no new run can start from it. "
            "Go on with `lccf update`, or leave train.warm_start out."
        )
    old = earlier.config.backbone.filled()
    shapes = (each.model_dump(exclude={"dropout", "fields"}) for each in (old, config.backbone.filled(old)))
    if changes := differences(*({"backbone": shape} for shape in shapes)):
        raise InputError("train.warm_start needs the earlier model's backbone:\n" + "\n".join(changes))
    return earlier


def held_out_rows_are_new(config: RecommenderConfig, log: PreparedLog) -> bool:
    """Whether the warm start's model cannot have been trained on this log's validation and test rows."""
    assert config.train.warm_start is not None
    folder = RunFolder.open(config.train.warm_start).prepared
    if not PREPARED.is_at(folder):
        return False
    old, new = PREPARED.read_manifest(folder), log.manifest
    if old["split"]["method"] == "update":
        # Even its earlier model had learned a whole log.
        return False
    if all(old[key] == new[key] for key in ("fingerprint", "settings")):
        return True
    if old["split"]["method"] == new["split"]["method"] == "time":
        return bool(old["split"]["validation_from"] <= new["split"]["validation_from"])
    # As a log grows, a user's last likes only move later.
    return bool(old["settings"] == new["settings"] and new["split"]["method"] == "leave_one_out")
