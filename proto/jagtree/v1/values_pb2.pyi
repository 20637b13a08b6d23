from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DATA_TYPE_UNSPECIFIED: _ClassVar[DataType]
    DATA_TYPE_BOOL: _ClassVar[DataType]
    DATA_TYPE_INT8: _ClassVar[DataType]
    DATA_TYPE_INT16: _ClassVar[DataType]
    DATA_TYPE_INT32: _ClassVar[DataType]
    DATA_TYPE_INT64: _ClassVar[DataType]
    DATA_TYPE_UINT8: _ClassVar[DataType]
    DATA_TYPE_UINT16: _ClassVar[DataType]
    DATA_TYPE_UINT32: _ClassVar[DataType]
    DATA_TYPE_UINT64: _ClassVar[DataType]
    DATA_TYPE_FLOAT16: _ClassVar[DataType]
    DATA_TYPE_BFLOAT16: _ClassVar[DataType]
    DATA_TYPE_FLOAT32: _ClassVar[DataType]
    DATA_TYPE_FLOAT64: _ClassVar[DataType]
    DATA_TYPE_STRING: _ClassVar[DataType]
DATA_TYPE_UNSPECIFIED: DataType
DATA_TYPE_BOOL: DataType
DATA_TYPE_INT8: DataType
DATA_TYPE_INT16: DataType
DATA_TYPE_INT32: DataType
DATA_TYPE_INT64: DataType
DATA_TYPE_UINT8: DataType
DATA_TYPE_UINT16: DataType
DATA_TYPE_UINT32: DataType
DATA_TYPE_UINT64: DataType
DATA_TYPE_FLOAT16: DataType
DATA_TYPE_BFLOAT16: DataType
DATA_TYPE_FLOAT32: DataType
DATA_TYPE_FLOAT64: DataType
DATA_TYPE_STRING: DataType

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "data", "offset", "narrowed", "string_offsets")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    NARROWED_FIELD_NUMBER: _ClassVar[int]
    STRING_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    dtype: DataType
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    offset: int
    narrowed: bool
    string_offsets: Tensor
    def __init__(self, dtype: _Optional[_Union[DataType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., offset: _Optional[int] = ..., narrowed: bool = ..., string_offsets: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Ragged(_message.Message):
    __slots__ = ("values", "offsets", "weights", "max_len")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    MAX_LEN_FIELD_NUMBER: _ClassVar[int]
    values: Tensor
    offsets: _containers.RepeatedCompositeFieldContainer[Tensor]
    weights: Tensor
    max_len: int
    def __init__(self, values: _Optional[_Union[Tensor, _Mapping]] = ..., offsets: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., weights: _Optional[_Union[Tensor, _Mapping]] = ..., max_len: _Optional[int] = ...) -> None: ...

class RaggedBatch(_message.Message):
    __slots__ = ("names", "packed", "rows", "shared_offsets", "max_lens")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    SHARED_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    MAX_LENS_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    packed: Ragged
    rows: _containers.RepeatedScalarFieldContainer[int]
    shared_offsets: bool
    max_lens: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, names: _Optional[_Iterable[str]] = ..., packed: _Optional[_Union[Ragged, _Mapping]] = ..., rows: _Optional[_Iterable[int]] = ..., shared_offsets: bool = ..., max_lens: _Optional[_Iterable[int]] = ...) -> None: ...

class DenseBatch(_message.Message):
    __slots__ = ("names", "packed", "shapes")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    packed: Tensor
    shapes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, names: _Optional[_Iterable[str]] = ..., packed: _Optional[_Union[Tensor, _Mapping]] = ..., shapes: _Optional[_Iterable[int]] = ...) -> None: ...

class Bundle(_message.Message):
    __slots__ = ("ragged", "dense", "others")
    RAGGED_FIELD_NUMBER: _ClassVar[int]
    DENSE_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    ragged: _containers.RepeatedCompositeFieldContainer[RaggedBatch]
    dense: _containers.RepeatedCompositeFieldContainer[DenseBatch]
    others: _containers.RepeatedCompositeFieldContainer[Entry]
    def __init__(self, ragged: _Optional[_Iterable[_Union[RaggedBatch, _Mapping]]] = ..., dense: _Optional[_Iterable[_Union[DenseBatch, _Mapping]]] = ..., others: _Optional[_Iterable[_Union[Entry, _Mapping]]] = ...) -> None: ...

class Entry(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: Value
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...

class List(_message.Message):
    __slots__ = ("values", "record")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedCompositeFieldContainer[Value]
    record: str
    def __init__(self, values: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., record: _Optional[str] = ...) -> None: ...

class Offsets(_message.Message):
    __slots__ = ("levels",)
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    levels: _containers.RepeatedCompositeFieldContainer[Tensor]
    def __init__(self, levels: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ...) -> None: ...

class Reference(_message.Message):
    __slots__ = ("node", "part")
    NODE_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    node: int
    part: str
    def __init__(self, node: _Optional[int] = ..., part: _Optional[str] = ...) -> None: ...

class Value(_message.Message):
    __slots__ = ("integer", "large_integer", "real", "flag", "text", "tensor", "ragged", "offsets", "list", "bundle", "reference")
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    LARGE_INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    RAGGED_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    integer: int
    large_integer: int
    real: float
    flag: bool
    text: str
    tensor: Tensor
    ragged: Ragged
    offsets: Offsets
    list: List
    bundle: Bundle
    reference: Reference
    def __init__(self, integer: _Optional[int] = ..., large_integer: _Optional[int] = ..., real: _Optional[float] = ..., flag: bool = ..., text: _Optional[str] = ..., tensor: _Optional[_Union[Tensor, _Mapping]] = ..., ragged: _Optional[_Union[Ragged, _Mapping]] = ..., offsets: _Optional[_Union[Offsets, _Mapping]] = ..., list: _Optional[_Union[List, _Mapping]] = ..., bundle: _Optional[_Union[Bundle, _Mapping]] = ..., reference: _Optional[_Union[Reference, _Mapping]] = ...) -> None: ...
