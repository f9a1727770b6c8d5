"""How a public object holds the internal one that it stands for, without giving users a name for it."""

from typing import Any, Generic, NoReturn, Self, TypeVar

from ortgen._errors import ArgumentError
from ortgen.model.loaded import LoadedModel

_Inner = TypeVar("_Inner")
_Public = TypeVar("_Public", bound="Handle[Any]")


class Handle(Generic[_Inner]):
    """Subclasses of pybind11's classes would crash when used before their `__init__`, or pickled. These raise."""

    def __init__(self, inner: _Inner) -> None:
        self._inner = inner

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle {type(self).__name__!r} object")


class SharedHandle(Handle[_Inner]):
    """A handle that `copy.copy` takes. The copy stands for the same thing."""

    def __copy__(self) -> Self:
        twin = wrap(type(self), self._inner)
        vars(twin).update(vars(self), _original=self)  # Collecting the original may close what both stand for.
        return twin


ModelHandle = Handle[LoadedModel]
"""An `ortgen.Model`, for the files that its own file imports."""


def unwrap(handle: Handle[_Inner]) -> _Inner:
    """What a handle stands for."""
    try:
        return handle._inner
    except AttributeError:
        raise ArgumentError("this object cannot be used: its __init__ has not finished") from None


def wrap(public: type[_Public], inner: object) -> _Public:
    """A handle for what is already loaded. Its class must keep no other state."""
    handle = public.__new__(public)
    Handle.__init__(handle, inner)
    return handle


def loaded_model(model: object, name: str = "model") -> LoadedModel:
    """What an argument stands for, if it is an `ortgen.Model`."""
    if isinstance(model, Handle) and isinstance(inner := unwrap(model), LoadedModel):
        return inner
    raise ArgumentError(f"{name} must be of type Model; got {type(model).__name__}")
