"""`lccf export`."""

import json
from typing import Any

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.data.writing import write_table
from lightning_ccf.recommender.serving.export_files import exported_files
from lightning_ccf.recommender.serving.index import FOLDER
from lightning_ccf.recommender.serving.predictor import Recommender
from lightning_ccf.running.forecaster_inputs import config_for, model_of
from lightning_ccf.running.opening import Place
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.workflows.load import load

_RETURNED = ("items.parquet", "encoder.onnx", "forecaster.json", "forecaster.onnx")


def export(
    run: Place, *, out: Place, onnx: bool = True, index: bool = False, trust_code: bool = False
) -> list[str]:
    """Write what another system needs to answer as this run does into the folder `out`.

    It returns the paths of `items.parquet` and `encoder.onnx`. The signals' files lie beside them.
    With `index`, so does an approximate index of the items, whose recall is measured and printed.
    For a forecaster, it returns the paths of `forecaster.json` and `forecaster.onnx`.
    """
    recommender, folder = load(run, trust_code=trust_code), Location.of(out)
    if isinstance(recommender, Recommender):
        made = exported_files(recommender, onnx)
    elif index:
        raise InputError(f"{run} is a forecaster's run, which has no items to index. Leave out --index.")
    else:
        made = _of_forecaster(run, onnx)
    files = [folder / name for name in made]
    entries = [*dict.fromkeys(name.partition("/")[0] for name in made), *[FOLDER] * index]
    if present := [folder / name for name in entries if (folder / name).exists()]:
        raise InputError(f"{present[0]} exists, and nothing is overwritten. Give --out a new folder.")
    with folder.adding() as scratch:
        if index:
            built, measured = recommender.measured_index()
            built.write(scratch / FOLDER, recommender.saved.fingerprint, recommender.rankers.name, measured)
        for name, content in made.items():
            if isinstance(content, bytes):
                (scratch / name).write_bytes(content)
            else:
                write_table(content, scratch / name)
    network = [file for file in files if file.name in _RETURNED]
    if others := [str(file) for file in files if file not in network]:
        say(f"The ranking also needs {', '.join(others)}.")
    return [str(file) for file in network]


def _of_forecaster(run: Place, onnx: bool) -> dict[str, Any]:
    from lightning_ccf.forecaster.serving.export import description, forecaster_onnx

    folder = RunFolder.open(run)
    model = model_of(folder, config_for(folder, ()))
    files = {"forecaster.json": json.dumps(description(model), indent=2).encode()}
    return files | ({"forecaster.onnx": forecaster_onnx(model)} if onnx else {})
