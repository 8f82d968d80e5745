"""The registries of plants, drivers, controllers and kinds of model. api/registry.py adds the built-in ones."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from qube_rt.rt_core.plant import Plant

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry], Generic[Entry]):
    """Each entry is imported on first use, so that a command loads only what it needs."""

    def __init__(self, adapt: Callable[[str, Any], Entry] = lambda name, entry: entry) -> None:
        self.homes: dict[str, str] = {}
        self._adapt = adapt
        self._loaded: dict[str, Entry] = {}

    def register(self, name: str, home: str) -> None:
        """`home` says where to import the entry from, as `module:name`."""
        self.homes[name] = home
        self._loaded.pop(name, None)

    def put(self, name: str, entry: Entry) -> None:
        """Add a user's own entry. It can be looked up, but is not listed."""
        self._loaded[name] = entry

    def __getitem__(self, name: str) -> Entry:
        if name not in self._loaded:
            self._loaded[name] = self._adapt(name, pkgutil.resolve_name(self.homes[name]))
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self.homes or name in self._loaded

    def __iter__(self) -> Iterator[str]:
        return iter(self.homes)

    def __len__(self) -> int:
        return len(self.homes)


def _as_plant(name: str, declared: type) -> "Plant":
    # Imported late: it loads numpy, and `qube --help` need not.
    from qube_rt.rt_core.mechanism.declaration import plant_from

    return plant_from(name, declared)


PLANTS: "Registry[Plant]" = Registry(_as_plant)
DRIVERS: Registry[Any] = Registry()
CONTROLLERS: Registry[Any] = Registry()
MODELS: Registry[Any] = Registry()  # by the kind that a model's file states
# The plot modules import the result classes, so a result's `plot` method looks its function up here.
FIGURES: Registry[Callable[..., Any]] = Registry()
