"""A digest of what code computes, from its bytecode and the values that it reaches.

Comments, docstrings, formatting, and the names of variables, functions and methods do not affect
it. Library code is identified by its name, so a library upgrade does not affect it either.
"""

import copyreg
import dis
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash

PACKAGE = "taxi_assets"
_LIBRARY_DIRECTORIES = tuple(
    os.path.realpath(path)
    for path in (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
)
_SCALARS = (type(None), type(...), int, float, complex, str, bytes, range, slice, np.generic)
_IGNORED_METHODS = {"__repr__", "__replace__", "__annotate__", "__annotate_func__"}
_LAYOUT_OPCODES = {"NOP", "RESUME", "EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS", "NOT_TAKEN"}

type Instruction = tuple[str, Any]  # an opcode name and its argument


def compute_code_digest(*objects: object, package: str = PACKAGE) -> str:
    """Return a digest of `objects`, and of the code and constants that they use.

    Args:
        objects: Functions or values. A class contributes only the members that the code names, so
            pass the classes of the functions' arguments too.
        package: A top-level package whose code is followed even if it is installed as a library.
    """
    classes: dict[type, None] = {}
    while True:  # a class that is found late can define an attribute that was seen earlier
        class_count = len(classes)
        description = _Describer(package, classes).describe(objects)
        if len(classes) == class_count:
            return xxhash.xxh3_128_hexdigest(repr(description).encode())


@cache
def is_library_path(path: str) -> bool:
    """Return whether `path` is in the standard library or in a directory of installed packages."""
    return os.path.realpath(path).startswith(_LIBRARY_DIRECTORIES)


class _Describer:
    """Converts values into nested lists whose `repr` is the same in every process."""

    def __init__(self, package: str, classes: dict[type, None]) -> None:
        self._package, self._classes = package, classes
        self._visited: dict[int, tuple[int, object]] = {}  # holds the objects, so IDs stay unique

    def describe(self, value: Any) -> object:
        if isinstance(value, _SCALARS):
            return repr(value)
        if isinstance(value, tuple | list):
            is_named = self._is_followed(type(value).__module__)  # such as a NamedTuple
            return [self.describe(item) for item in ((type(value), *value) if is_named else value)]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if isinstance(value, np.ndarray) and value.dtype != object:
            return str(value.dtype), value.shape, xxhash.xxh3_64_hexdigest(value.tobytes())
        if isinstance(value, ModuleType) and not self._is_followed(value.__name__):
            return value.__name__
        if id(value) in self._visited:
            return self._visited[id(value)][0]
        self._visited[id(value)] = len(self._visited), value
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> object:
        if isinstance(value, dict):
            return self.describe(list(value.items()))
        if isinstance(value, ModuleType):  # used as a whole, so any of its names may be read
            return self.describe({k: v for k, v in vars(value).items() if not k.startswith("__")})
        if isinstance(value, MethodType):
            return self.describe([value.__self__, value.__func__])
        if isinstance(value, property | cached_property):
            return self.describe(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, FunctionType | type) and not self._is_followed(value.__module__):
            return value.__module__.partition(".")[0], value.__qualname__
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, type):
            bases = [base for base in value.__mro__ if self._is_followed(base.__module__)]
            self._classes.update(dict.fromkeys(bases))
            members = (item for base in bases for item in vars(base).items())
            return self.describe([member for name, member in members if _is_implicit(name, member)])
        if hasattr(value, "__wrapped__"):  # such as a cached function or a static method
            return self.describe(value.__wrapped__)
        if self._is_followed(type(value).__module__) and hasattr(value, "__dict__"):
            return self.describe([type(value), *vars(value).values()])
        with suppress(Exception):  # the pickle protocol gives any other object's state
            reduce = copyreg.dispatch_table.get(type(value))
            state = reduce(value) if reduce else value.__reduce_ex__(4)
            return self.describe([list(s) if isinstance(s, Iterator) else s for s in state])
        return type(value).__name__

    def _describe_function(self, function: FunctionType) -> object:
        closure = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # the cell is empty
                closure[name] = cell.cell_contents
        defaults = [function.__defaults__, list((function.__kwdefaults__ or {}).values())]
        code = self._describe_code(function.__code__, function.__globals__, closure, {})
        return self.describe(defaults), code

    def _describe_code(
        self,
        code: CodeType,
        namespace: dict[str, Any],
        closure: dict[str, Any],
        outer_variables: dict[str, int],
    ) -> object:
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        variables = {
            name: -1 - outer_variables.setdefault(name, len(outer_variables))
            for name in code.co_freevars
            if name not in closure
        }
        variables |= {name: index for index, name in enumerate(parameters)}
        parts: list[object] = []
        instructions, loaded = _list_instructions(code), None
        for index, (opcode, argument) in enumerate(instructions):
            is_variable = opcode == "LOAD_GLOBAL" or (
                opcode == "LOAD_DEREF" and argument in closure
            )
            if is_variable or loaded is not None:
                scope = namespace if opcode == "LOAD_GLOBAL" else closure
                value = (scope if loaded is None else vars(loaded)).get(argument, argument)
                # Of a module, only the attribute that the next instruction reads is described.
                is_module = isinstance(value, ModuleType) and self._is_followed(value.__name__)
                loaded = value if is_module and instructions[index + 1][0] == "LOAD_ATTR" else None
                if loaded is None:
                    parts.append(self.describe(value))
            elif opcode == "IMPORT_NAME":
                level, names = (operand for _, operand in instructions[index - 2 : index])
                module = self._import_followed("." * level + argument, names, namespace)
                parts.append(self.describe(module or argument))
            else:
                if isinstance(argument, CodeType):
                    inherited = {k: v for k, v in closure.items() if k in argument.co_freevars}
                    argument = self._describe_code(argument, namespace, inherited, variables)
                elif "FAST" in opcode or "DEREF" in opcode:
                    argument = variables.setdefault(argument, len(variables))
                elif opcode == "LOAD_ATTR":
                    members = [vars(c)[argument] for c in self._classes if argument in vars(c)]
                    is_resolved = members and (argument.isupper() or all(map(callable, members)))
                    argument = self.describe(members if is_resolved else [argument, *members])
                else:
                    argument = self.describe(argument)
                parts.append((opcode, argument))
        return parts

    def _import_followed(
        self, name: str, names: tuple[str, ...] | None, namespace: dict[str, Any]
    ) -> ModuleType | None:
        """Run an import statement of a plugin's function, unless it imports a library."""
        name = importlib.util.resolve_name(name, namespace.get("__package__"))
        package = name.partition(".")[0]
        if PACKAGE in (package, self._package):
            return None
        spec = importlib.util.find_spec(package)
        is_users = spec and spec.has_location and not is_library_path(str(spec.origin))
        if not is_users and package != self._package:
            return None
        return __import__(name, fromlist=names or ["__name__"])

    def _is_followed(self, module_name: str | None) -> bool:
        """Return whether the module is in the package, or is other code of the user's."""
        if (package := (module_name or "").partition(".")[0]) in (self._package, PACKAGE):
            return package == self._package
        path = getattr(sys.modules.get(module_name or ""), "__file__", None)
        return bool(path and not is_library_path(path))


def _is_implicit(name: str, member: object) -> bool:
    """Return whether code can use this member of a class without naming it."""
    is_special = name.startswith("__") and name not in _IGNORED_METHODS
    is_method = isinstance(member, FunctionType | staticmethod | classmethod)
    return (is_special and is_method) or name in ("_member_map_", "_field_defaults")


@cache
def _list_instructions(code: CodeType) -> list[Instruction]:
    """Return the bytecode without what depends on line breaks, name order or annotations."""
    instructions: list[Instruction] = []
    index_by_offset = {}
    for instruction in dis.get_instructions(code):
        index_by_offset[instruction.offset] = len(instructions)
        opcode = instruction.opname.replace("_BORROW", "").removesuffix("_CHECK")
        argument = instruction.argval
        if opcode.count("FAST") == 2:  # two instructions on one line are fused
            first, second = opcode.split("_FAST")[:2]
            instructions += [(f"{first}_FAST", argument[0]), (f"{second[1:]}_FAST", argument[1])]
        elif isinstance(argument, CodeType):
            if argument.co_freevars:  # drop the tuple of its cells, which is sorted by name
                del instructions[-len(argument.co_freevars) - 1 :]
            instructions.append((opcode, None if argument.co_name == "__annotate__" else argument))
        elif instruction.opcode in dis.hasjump:
            instructions.append((f"JUMP {opcode}", argument))
        elif opcode not in _LAYOUT_OPCODES:
            instructions.append((opcode, argument))
    return [
        (opcode, index_by_offset[argument] if opcode.startswith("JUMP ") else argument)
        for opcode, argument in instructions
    ]
