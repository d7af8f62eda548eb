"""What each peer's environment holds."""

from pathlib import Path

from benchmarks.peer_environments import peer_python

_TORCH = "torch==2.13.0"


def rectools_python() -> Path:
    return peer_python("rectools", [_TORCH, "rectools[torch]==0.19.0"])


def recbole_python() -> Path:
    # RecBole's own pins cannot be met together; its config, data and utils modules need only these.
    needs = [
        "numpy==1.26.4",
        "pandas<3",
        "scipy<1.14",
        "scikit-learn",
        "pyyaml",
        "tqdm",
        "colorlog",
        "colorama",
    ]
    needs += ["tensorboard", "texttable", "psutil", "tabulate", "setuptools<80"]
    return peer_python("recbole", [_TORCH, *needs], ["recbole==1.2.1", "thop"])


def ngboost_python() -> Path:
    return peer_python("ngboost", ["ngboost==0.6.2"])


def lightgbm_python() -> Path:
    return peer_python("lightgbm", [_TORCH, "lightgbm==4.7.0", "mcgrad==0.1.5", "pyarrow"])
