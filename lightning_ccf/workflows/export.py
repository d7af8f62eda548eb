"""`lccf export`."""

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.writing import write_table
from lightning_ccf.recommender.serving.export import encoder_onnx, item_table
from lightning_ccf.recommender.serving.predictor import Recommender
from lightning_ccf.workflows.load import load
from lightning_ccf.workflows.resolve import Place


def export(run: Place, *, out: Place, onnx: bool = True, trust_code: bool = False) -> list[str]:
    """Write a recommender's `items.parquet` and `encoder.onnx` into the folder `out`; returns their paths."""
    recommender, folder = load(run, trust_code=trust_code), Location.of(out)
    if not isinstance(recommender, Recommender):
        raise InputError(f"{run} is a forecaster's run, and only recommenders have item vectors to export.")
    files = [folder / "items.parquet", *([folder / "encoder.onnx"] if onnx else [])]
    if present := [file for file in files if file.exists()]:
        raise InputError(f"{present[0]} exists, and nothing is overwritten. Give --out a new folder.")
    if onnx:
        files[1].write_bytes(encoder_onnx(recommender.scorer.model.backbone))
    write_table(item_table(recommender.scorer), files[0])
    return [str(file) for file in files]
