"""What jgen 0.2.0 stored, brought to its present form.

Its pickles name modules that are gone. Importing one of those gives the classes in `pickles`.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_GONE = "jgen._core", "jgen._classifiers", "jgen._driver", "jgen._families.gaussian.densities", "jgen._tables.recipe"


class _FormerModules:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.startswith(_GONE) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = importlib.import_module("jgen._migration.pickles").former_class


sys.meta_path.append(_FormerModules())
