from jagtree.v1 import values_pb2 as _values_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Node(_message.Message):
    __slots__ = ("op", "arguments")
    OP_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    op: str
    arguments: _containers.RepeatedCompositeFieldContainer[_values_pb2.Entry]
    def __init__(self, op: _Optional[str] = ..., arguments: _Optional[_Iterable[_Union[_values_pb2.Entry, _Mapping]]] = ...) -> None: ...

class Pipeline(_message.Message):
    __slots__ = ("nodes", "outputs", "format")
    NODES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    outputs: _containers.RepeatedCompositeFieldContainer[_values_pb2.Entry]
    format: int
    def __init__(self, nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[_values_pb2.Entry, _Mapping]]] = ..., format: _Optional[int] = ...) -> None: ...
