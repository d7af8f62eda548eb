"""The files that `lccf export` writes for a recommender."""

import json

import pyarrow as pa

from lightning_ccf.recommender.ranking.config import NETWORK
from lightning_ccf.recommender.ranking.two_stages import TwoStages
from lightning_ccf.recommender.serving.export import encoder_onnx, fields_onnx, item_table, ranker_onnx
from lightning_ccf.recommender.serving.predictor import Recommender
from lightning_ccf.recommender.serving.signal_export import (
    learned_description,
    ranker_description,
    signal_tables,
)
from lightning_ccf.recommender.signals.weighted import WeightedScorer, for_all


def exported_files(recommender: Recommender, onnx: bool) -> dict[str, pa.Table | bytes]:
    """By their names in the folder. A model that ranks by its network alone needs only the first two."""
    network, served, signals = recommender.scorer, recommender.rankers.served, recommender.saved.signals
    files: dict[str, pa.Table | bytes] = {"items.parquet": item_table(network, served)}
    if onnx:
        files["encoder.onnx"] = encoder_onnx(network.model.backbone, network.earlier)
    if onnx and len(network.model.fields):
        files["fields.onnx"] = fields_onnx(network.model)
    if isinstance(served, TwoStages):
        about, tables = learned_description(served), signal_tables(signals, served.features.names.items)
        files |= {"ranker.onnx": ranker_onnx(served)} if onnx else {}
    elif isinstance(served, WeightedScorer):
        about, tables = ranker_description(served), signal_tables(served.signals, served.weights)
    else:
        about, tables = ranker_description(WeightedScorer(signals, for_all({NETWORK: 1.0}))), {}
    if served is not network or len(network.model.fields):
        description = {
            "exclude_seen": recommender.config.evaluation.excludes_seen,
            "max_history": network.model.backbone.config.max_history,
            "fields": {field.name: field.state for field in network.model.fields.set},
        }
        files["ranker.json"] = json.dumps(description | about, indent=2).encode()
    return files | {f"signals/{name}": table for name, table in tables.items()}
