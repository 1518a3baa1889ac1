"""Types that pydantic's engine can check alone: importing pydantic itself would double the SDK's start-up.

The marks go in `Annotated`, and mean the same to `schema` as in any pydantic model.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, dataclass_transform, get_args, get_origin

from pydantic_core import SchemaValidator, core_schema, to_jsonable_python

_SCALARS = (bool, int, float, str, Decimal, datetime)


class Mark:
    def apply(self, inner: Any) -> Any:
        """The core schema of the marked type, given that of the bare one."""
        raise NotImplementedError

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[[Any], Any]) -> Any:
        return self.apply(handler(source))


class Bounds(Mark):
    """Constraints under pydantic-core's names, such as `ge` and `max_length`. It must be the first mark."""

    def __init__(self, **limits: Any) -> None:
        self.limits = limits

    def apply(self, inner: Any) -> Any:
        return inner | self.limits


class Before(Mark):
    """A function that sees the value as it was given."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def apply(self, inner: Any) -> Any:
        return core_schema.no_info_before_validator_function(self._function, inner)


class After(Before):
    """A function that sees the checked value."""

    def apply(self, inner: Any) -> Any:
        return core_schema.no_info_after_validator_function(self._function, inner)


def schema(hint: Any) -> Any:
    """The core schema of a scalar, a choice, a class, or an optional, tuple or dictionary of these."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        built = schema(parts[0])
        for mark in parts[1:]:
            built = mark.apply(built) if isinstance(mark, Mark) else built
        return built
    if origin in (Union, UnionType) and parts[1:] == (NoneType,):
        return core_schema.nullable_schema(schema(parts[0]))
    if origin is Literal:
        return core_schema.literal_schema(list(parts))
    if origin is tuple:
        return core_schema.tuple_schema([schema(parts[0])], variadic_item_index=0)
    if origin is dict:
        return core_schema.dict_schema(*map(schema, parts))
    if origin is Callable:
        return core_schema.callable_schema()
    return {"type": hint.__name__.lower()} if hint in _SCALARS else core_schema.is_instance_schema(hint)


@dataclass_transform(kw_only_default=True)
class Model:
    """A frozen record whose fields all have defaults. Its methods are those of a pydantic model."""

    model_fields: ClassVar[dict[str, Any]]
    _validator: ClassVar[SchemaValidator]

    def __init_subclass__(cls) -> None:
        cls.model_fields = cls.__annotations__
        fields = {n: core_schema.typed_dict_field(schema(hint)) for n, hint in cls.model_fields.items()}
        whole = core_schema.typed_dict_schema(fields, total=False, extra_behavior="forbid")
        cls._validator = SchemaValidator(whole, {"title": cls.__name__})

    def __init__(self, /, **given: Any) -> None:
        vars(self).update(self._validator.validate_python(given))

    @classmethod
    def model_validate(cls, given: Mapping[str, Any]) -> Self:
        return cls(**given)

    @property
    def model_fields_set(self) -> set[str]:
        return set(vars(self))

    def model_copy(self, *, update: Mapping[str, Any]) -> Self:
        """A copy with these values, which are not checked."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **update)
        return copy

    def model_dump(
        self, *, include: set[str] | None = None, mode: str = "python", exclude_defaults: bool = False
    ) -> dict[str, Any]:
        kept = {
            name: value
            for name, value in self
            if (include is None or name in include)
            and not (exclude_defaults and value == getattr(type(self), name))
        }
        return to_jsonable_python(kept, fallback=_import_path) if mode == "json" else kept

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((name, getattr(self, name)) for name in self.model_fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")


def _import_path(function: Any) -> str:
    return f"{function.__module__}:{function.__name__}"
