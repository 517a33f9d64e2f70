"""The array types that kernels, messages and stored records share."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from pydantic_core import core_schema


@dataclass(frozen=True)
class _Elements:
    """Lets a record hold an array of one dtype.

    In a file the array is nested lists. On the wire, where pydantic's context is the list of
    raw parts, it is its shape and the bytes travel beside the JSON.
    """

    dtype: type[np.generic]

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        dump = core_schema.plain_serializer_function_ser_schema(self._dump, info_arg=True)
        return core_schema.with_info_plain_validator_function(self._load, serialization=dump)

    def _dump(self, array: NDArray[Any], info: core_schema.SerializationInfo) -> object:
        if info.context is None:
            return array.tolist()
        info.context.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return array.shape

    def _load(self, value: Any, info: core_schema.ValidationInfo) -> NDArray[Any]:
        if isinstance(value, np.ndarray):
            if value.dtype != self.dtype:
                raise ValueError(f"expected {self.dtype.__name__}, not {value.dtype}")
            return value
        try:
            if info.context is None:
                return np.array(value, self.dtype)
            raw: NDArray[np.uint8] = info.context.pop(0)
            return (raw != 0 if self.dtype is np.bool_ else raw.view(self.dtype)).reshape(value)
        except (IndexError, OverflowError, TypeError) as error:
            raise ValueError("the array does not match its description") from error


Flags = Annotated[NDArray[np.bool_], _Elements(np.bool_)]
Octets = Annotated[NDArray[np.uint8], _Elements(np.uint8)]
HalfWords = Annotated[NDArray[np.uint32], _Elements(np.uint32)]
Words = Annotated[NDArray[np.uint64], _Elements(np.uint64)]
Ints = Annotated[NDArray[np.int64], _Elements(np.int64)]
Floats = Annotated[NDArray[np.float64], _Elements(np.float64)]


class Record(BaseModel):
    """Plain data that is checked when made, received or read from a file."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        ser_json_inf_nan="constants",
    )
