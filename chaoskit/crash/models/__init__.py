"""The persistence models, one file each, named after the model.

A file opens with the model's semantics in prose, and ends by setting `MODEL` to an instance of its subclass of
`PersistenceModel`. Nothing else has to list it. The command line imports this package to offer the names, so a model
is loaded only when it is asked for.
"""

import importlib
import pkgutil
from functools import cache
from typing import TYPE_CHECKING

from chaoskit.core.errors import unknown_name

if TYPE_CHECKING:
    from chaoskit.crash.persistence import PersistenceModel


def model_names() -> list[str]:
    return sorted({module.name for module in pkgutil.iter_modules(__path__)})


@cache
def model_named(name: str) -> "PersistenceModel":
    if name not in model_names():
        raise unknown_name("model", name, model_names())
    model: PersistenceModel = importlib.import_module(f"{__name__}.{name}").MODEL
    return model
