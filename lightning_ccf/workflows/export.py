"""`lccf export`."""

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.data.writing import write_table
from lightning_ccf.recommender.serving.export_files import exported_files
from lightning_ccf.recommender.serving.index import FOLDER
from lightning_ccf.recommender.serving.predictor import Recommender
from lightning_ccf.workflows.load import load
from lightning_ccf.workflows.resolve import Place


def export(
    run: Place, *, out: Place, onnx: bool = True, index: bool = False, trust_code: bool = False
) -> list[str]:
    """Write what another system needs to rank as this run does into the folder `out`.

    It returns the paths of `items.parquet` and `encoder.onnx`. The signals' files lie beside them.
    With `index`, so does an approximate index of the items, whose recall is measured and printed.
    """
    recommender, folder = load(run, trust_code=trust_code), Location.of(out)
    if not isinstance(recommender, Recommender):
        raise InputError(f"{run} is a forecaster's run, and only recommenders have item vectors to export.")
    files = {folder / name: content for name, content in exported_files(recommender, onnx).items()}
    if present := [file for file in (*files, *[folder / FOLDER] * index) if file.exists()]:
        raise InputError(f"{present[0]} exists, and nothing is overwritten. Give --out a new folder.")
    if index:
        built, measured = recommender.measured_index()
        built.write(folder / FOLDER, recommender.saved.fingerprint, recommender.rankers.name, measured)
    for file, content in files.items():
        if isinstance(content, bytes):
            file.write_bytes(content)
        else:
            write_table(content, file)
    network = [file for file in files if file.name in ("items.parquet", "encoder.onnx")]
    if others := [str(file) for file in files if file not in network]:
        say(f"The ranking also needs {', '.join(others)}.")
    return [str(file) for file in network]
