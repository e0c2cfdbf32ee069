"""An import hook that keeps renamed modules, names, attributes and keywords working, with a warning.

`gputop/_compat.py` holds the table that it reads.
"""

import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

_MISSING = object()


def _unchanged(value: Any) -> Any:
    return value


class Converted(NamedTuple):
    """The new name of a parameter or attribute whose values changed too."""

    name: str
    to_new: Callable[[Any], Any] = _unchanged
    to_old: Callable[[Any], Any] = _unchanged


class Forward(NamedTuple):
    """Where an old module's contents are now.

    A key of `renamed` is `name`, `Class.attribute`, `function(parameter)`, `Class(parameter)` or
    `Class.method(parameter)`, all in the old spelling. Its value is the new spelling of the last part, or
    `module:name` for something that went to another module.
    """

    module: str
    renamed: Mapping[str, str | Converted] = {}

    def locate(self, name: str) -> tuple[str, str]:
        """The module and the name that an old top-level name has now."""
        module, _, new_name = str(self.renamed.get(name, name)).rpartition(":")
        return module or self.module, new_name

    def converted(self, key: str) -> Converted:
        value = self.renamed[key]
        return value if isinstance(value, Converted) else Converted(value)


def _warn(old: str, new: str, stacklevel: int = 3) -> None:
    warnings.warn(f"{old} is deprecated; it is now {new}.", DeprecationWarning, stacklevel=stacklevel)


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _resolve(old_module: str, forward: Forward, name: str) -> Any:
    """Warn, and return what an old top-level name stands for."""
    module, new_name = forward.locate(name)
    _warn(f"{old_module}.{name}", f"{module}.{new_name}", stacklevel=4)
    found = _load(module, new_name)
    if isinstance(found, type):
        return found
    for key in forward.renamed:
        if key.startswith(f"{name}("):
            parameter = key.removeprefix(f"{name}(").removesuffix(")")
            found = _with_old_parameter(found, f"{old_module}.{key}", parameter, forward.converted(key))
    return found


class _OldModule(ModuleType):
    """Stands in for a module that has moved. Reads and writes go to the new place."""

    _forward: Forward
    _displaced: dict[str, list[object]]
    """By name, the values that assignments have replaced. A patch of a module is undone by `delattr`."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [key for key in dir(self) if not key.startswith("_") and self._defines(key)]
        module, new_name = self._forward.locate(name)
        found = getattr(importlib.import_module(module), new_name, _MISSING)
        # An old package's submodules have old names too, so they are left to the import system.
        is_submodule = isinstance(found, ModuleType) and found.__name__ == f"{module}.{new_name}"
        if name.startswith("__") or found is _MISSING or is_submodule:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return _resolve(self.__name__, self._forward, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__") or name in ("_forward", "_displaced") or isinstance(value, _OldModule):
            super().__setattr__(name, value)
        else:
            module, new_name = self._forward.locate(name)
            target = importlib.import_module(module)
            if hasattr(target, new_name):
                self._displaced.setdefault(name, []).append(getattr(target, new_name))
            setattr(target, new_name, value)

    def _defines(self, name: str) -> bool:
        return not isinstance(_load(*self._forward.locate(name)), ModuleType)

    def __delattr__(self, name: str) -> None:
        module, new_name = self._forward.locate(name)
        if self._displaced.get(name):
            setattr(importlib.import_module(module), new_name, self._displaced[name].pop())
        else:
            delattr(importlib.import_module(module), new_name)

    def __dir__(self) -> list[str]:
        renamed = filter(str.isidentifier, self._forward.renamed)
        return sorted({*dir(importlib.import_module(self._forward.module)), *renamed})


class _OldAttribute:
    """A descriptor that forwards a class's old attribute or method."""

    def __init__(self, label: str, new: Converted) -> None:
        self._label = label
        self._new = new

    def __get__(self, instance: object, owner: type) -> Any:
        module, _, name = self._new.name.rpartition(":")
        if instance is None and not module and not callable(getattr(owner, name, None)):
            return self
        _warn(self._label, self._new.name)
        if module:  # The method became a function that takes the instance first.
            return _load(module, name).__get__(instance, owner)
        return self._new.to_old(getattr(owner if instance is None else instance, name))

    def __set__(self, instance: object, value: object) -> None:
        _warn(self._label, self._new.name)
        setattr(instance, self._new.name, self._new.to_new(value))


def _with_old_parameter(function: Any, label: str, old: str, new: Converted) -> Any:
    """Wrap a function so that it takes the old keyword too. Its signature keeps showing the old one."""
    import inspect

    signature = inspect.signature(function)
    names = list(signature.parameters)
    converts = new.to_new is not _unchanged
    position = names.index(new.name) if converts and new.name in names else sys.maxsize

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if old != new.name and old in kwargs:
            _warn(label, new.name)
            kwargs[new.name] = kwargs.pop(old)
        if converts and new.name in kwargs:
            kwargs[new.name] = new.to_new(kwargs[new.name])
        elif position < len(args):
            args = (*args[:position], new.to_new(args[position]), *args[position + 1 :])
        return function(*args, **kwargs)

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    wrapper: Any = call_async if inspect.iscoroutinefunction(function) else call
    wrapper.__signature__ = signature.replace(
        parameters=[
            parameter.replace(name=old) if parameter.name == new.name else parameter
            for parameter in signature.parameters.values()
        ]
    )
    return wrapper


def _forward_member(module: ModuleType, old_module: str, forward: Forward, key: str) -> None:
    """Apply one entry for an attribute or a parameter to the module that now defines its owner."""
    new, label = forward.converted(key), f"{old_module}.{key}"
    path, _, parameter = key.removesuffix(")").partition("(")
    top, _, member = path.partition(".")
    name = forward.locate(top)[1]
    owner = getattr(module, name)

    def wrap(holder: Any, attribute: str) -> None:
        wrapper = _with_old_parameter(getattr(holder, attribute), label, parameter, new)
        setattr(holder, attribute, staticmethod(wrapper) if attribute == "__new__" else wrapper)

    if not parameter:
        setattr(owner, member, _OldAttribute(label, new))
    elif member:
        wrap(owner, str(forward.renamed.get(path, member)))
    elif isinstance(owner, type) and issubclass(owner, tuple):
        wrap(owner, "__new__")
        wrap(owner, "_replace")
    elif isinstance(owner, type):
        wrap(owner, "__init__")
    elif (module.__name__, name) == (old_module, top):  # `_resolve` wraps a function that has moved.
        wrap(module, name)


def _forward_names(module: ModuleType, forward: Forward) -> None:
    """Serve the old names of a module that still exists."""

    def old_name(name: str) -> Any:
        if name == "__all__":
            names = (*vars(module), *filter(str.isidentifier, forward.renamed))
            return [each for each in names if not each.startswith("_")]
        if name not in forward.renamed:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return _resolve(module.__name__, forward, name)

    vars(module)["__getattr__"] = old_name


class _OldModuleLoader:
    """Loads an `_OldModule`."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = _OldModule(spec.name, f"Deprecated: this is now {self._forward.module}.")
        module._forward, module._displaced = self._forward, {}
        return module

    def exec_module(self, module: ModuleType) -> None:
        # `warnings` skips the frames of the import system, so this points at the import statement.
        _warn(module.__name__, self._forward.module)


class _PatchingLoader:
    """Loads a real module with its usual loader, and then adds the old names to it."""

    def __init__(self, loader: Any, patch: Callable[[ModuleType], None]) -> None:
        self._loader = loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._patch(module)


class ForwardingFinder:
    """A finder for `sys.meta_path` that applies a table of `Forward` entries, keyed by old module."""

    def __init__(self, table: Mapping[str, Forward]) -> None:
        self._table = table
        self._members: dict[str, list[tuple[str, str]]] = {}
        """By new module: the old module and the key of each attribute or parameter to forward there."""
        for old_module, forward in table.items():
            for key in forward.renamed:
                if not key.isidentifier():
                    new_module, _ = forward.locate(key.partition("(")[0].partition(".")[0])
                    self._members.setdefault(new_module, []).append((old_module, key))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        forward = self._table.get(name)
        if forward is not None and forward.module != name:
            is_package = any(other.startswith(f"{name}.") for other in self._table)
            loader: Any = _OldModuleLoader(forward)
            return ModuleSpec(name, loader, is_package=is_package)
        if forward is None and name not in self._members:
            return None
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                loader = _PatchingLoader(spec.loader, self._patch)
                spec.loader = loader
                return spec
        return None

    def _patch(self, module: ModuleType) -> None:
        if module.__name__ in self._table:
            _forward_names(module, self._table[module.__name__])
        for old_module, key in self._members.get(module.__name__, ()):
            _forward_member(module, old_module, self._table[old_module], key)
