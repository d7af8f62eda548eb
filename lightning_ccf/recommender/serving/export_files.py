"""The files that `lccf export` writes for a recommender."""

import json

import pyarrow as pa

from lightning_ccf.recommender.serving.export import encoder_onnx, fields_onnx, item_table
from lightning_ccf.recommender.serving.predictor import Recommender
from lightning_ccf.recommender.serving.signal_export import ranker_description, signal_tables
from lightning_ccf.recommender.signals.config import NETWORK
from lightning_ccf.recommender.signals.weighted import WeightedScorer, for_all


def exported_files(recommender: Recommender, onnx: bool) -> dict[str, pa.Table | bytes]:
    """By their names in the folder. A model that ranks by its network alone needs only the first two."""
    network, rankers = recommender.scorer, recommender.rankers
    ranker = rankers.served if isinstance(rankers.served, WeightedScorer) else None
    files: dict[str, pa.Table | bytes] = {"items.parquet": item_table(network, ranker)}
    if onnx:
        files["encoder.onnx"] = encoder_onnx(network.model.backbone)
    if onnx and len(network.model.fields):
        files["fields.onnx"] = fields_onnx(network.model)
    if ranker is not None or len(network.model.fields):
        description = {
            "exclude_seen": recommender.config.evaluation.excludes_seen,
            "max_history": network.model.backbone.config.max_history,
            "fields": {field.name: field.state for field in network.model.fields.set},
            **ranker_description(
                ranker or WeightedScorer(recommender.saved.signals, for_all({NETWORK: 1.0}))
            ),
        }
        files["ranker.json"] = json.dumps(description, indent=2).encode()
    return files | {
        f"signals/{name}": table for name, table in (signal_tables(ranker) if ranker else {}).items()
    }
