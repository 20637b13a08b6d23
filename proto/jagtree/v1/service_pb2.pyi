from jagtree.v1 import pipeline_pb2 as _pipeline_pb2
from jagtree.v1 import values_pb2 as _values_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Distribution(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DISTRIBUTION_UNSPECIFIED: _ClassVar[Distribution]
    DISTRIBUTION_UNIFORM: _ClassVar[Distribution]
    DISTRIBUTION_WEIGHT: _ClassVar[Distribution]
    DISTRIBUTION_SIBLINGS: _ClassVar[Distribution]

class Side(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SIDE_UNSPECIFIED: _ClassVar[Side]
    SIDE_LEFT: _ClassVar[Side]
    SIDE_RIGHT: _ClassVar[Side]

class Pairing(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PAIRING_UNSPECIFIED: _ClassVar[Pairing]
    PAIRING_EQUAL: _ClassVar[Pairing]
    PAIRING_SHORTEST: _ClassVar[Pairing]
    PAIRING_BROADCAST: _ClassVar[Pairing]
DISTRIBUTION_UNSPECIFIED: Distribution
DISTRIBUTION_UNIFORM: Distribution
DISTRIBUTION_WEIGHT: Distribution
DISTRIBUTION_SIBLINGS: Distribution
SIDE_UNSPECIFIED: Side
SIDE_LEFT: Side
SIDE_RIGHT: Side
PAIRING_UNSPECIFIED: Pairing
PAIRING_EQUAL: Pairing
PAIRING_SHORTEST: Pairing
PAIRING_BROADCAST: Pairing

class TreeId(_message.Message):
    __slots__ = ("name", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class TreeInfo(_message.Message):
    __slots__ = ("id", "layer_sizes", "items", "table_size", "root", "string_items", "weighted", "attributes", "leaf_layers")
    ID_FIELD_NUMBER: _ClassVar[int]
    LAYER_SIZES_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    TABLE_SIZE_FIELD_NUMBER: _ClassVar[int]
    ROOT_FIELD_NUMBER: _ClassVar[int]
    STRING_ITEMS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTED_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    LEAF_LAYERS_FIELD_NUMBER: _ClassVar[int]
    id: TreeId
    layer_sizes: _containers.RepeatedScalarFieldContainer[int]
    items: int
    table_size: int
    root: int
    string_items: bool
    weighted: bool
    attributes: _containers.RepeatedScalarFieldContainer[str]
    leaf_layers: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, id: _Optional[_Union[TreeId, _Mapping]] = ..., layer_sizes: _Optional[_Iterable[int]] = ..., items: _Optional[int] = ..., table_size: _Optional[int] = ..., root: _Optional[int] = ..., string_items: bool = ..., weighted: bool = ..., attributes: _Optional[_Iterable[str]] = ..., leaf_layers: _Optional[_Iterable[int]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("request_bytes", "result_bytes", "ragged_levels", "pipeline_nodes", "calls_in_flight", "bytes_in_flight")
    REQUEST_BYTES_FIELD_NUMBER: _ClassVar[int]
    RESULT_BYTES_FIELD_NUMBER: _ClassVar[int]
    RAGGED_LEVELS_FIELD_NUMBER: _ClassVar[int]
    PIPELINE_NODES_FIELD_NUMBER: _ClassVar[int]
    CALLS_IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    BYTES_IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    request_bytes: int
    result_bytes: int
    ragged_levels: int
    pipeline_nodes: int
    calls_in_flight: int
    bytes_in_flight: int
    def __init__(self, request_bytes: _Optional[int] = ..., result_bytes: _Optional[int] = ..., ragged_levels: _Optional[int] = ..., pipeline_nodes: _Optional[int] = ..., calls_in_flight: _Optional[int] = ..., bytes_in_flight: _Optional[int] = ...) -> None: ...

class InfoRequest(_message.Message):
    __slots__ = ("tree",)
    TREE_FIELD_NUMBER: _ClassVar[int]
    tree: TreeId
    def __init__(self, tree: _Optional[_Union[TreeId, _Mapping]] = ...) -> None: ...

class InfoResponse(_message.Message):
    __slots__ = ("release", "device", "limits", "trees", "loaded")
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    TREES_FIELD_NUMBER: _ClassVar[int]
    LOADED_FIELD_NUMBER: _ClassVar[int]
    release: str
    device: str
    limits: Limits
    trees: _containers.RepeatedCompositeFieldContainer[TreeInfo]
    loaded: _containers.RepeatedCompositeFieldContainer[LoadedVersion]
    def __init__(self, release: _Optional[str] = ..., device: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., trees: _Optional[_Iterable[_Union[TreeInfo, _Mapping]]] = ..., loaded: _Optional[_Iterable[_Union[LoadedVersion, _Mapping]]] = ...) -> None: ...

class LoadedVersion(_message.Message):
    __slots__ = ("id", "bytes", "idle_seconds", "pruned")
    ID_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PRUNED_FIELD_NUMBER: _ClassVar[int]
    id: TreeId
    bytes: int
    idle_seconds: float
    pruned: bool
    def __init__(self, id: _Optional[_Union[TreeId, _Mapping]] = ..., bytes: _Optional[int] = ..., idle_seconds: _Optional[float] = ..., pruned: bool = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ("payload", "payload_size", "tree", "items", "negatives", "negatives_per_layer", "omit_positive", "dtype", "seed", "rank", "step", "stream", "first_row", "mask_unknown", "layers", "distribution", "alpha")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    TREE_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    NEGATIVES_FIELD_NUMBER: _ClassVar[int]
    NEGATIVES_PER_LAYER_FIELD_NUMBER: _ClassVar[int]
    OMIT_POSITIVE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    FIRST_ROW_FIELD_NUMBER: _ClassVar[int]
    MASK_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    DISTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    tree: TreeId
    items: _values_pb2.Tensor
    negatives: _containers.RepeatedScalarFieldContainer[int]
    negatives_per_layer: int
    omit_positive: bool
    dtype: _values_pb2.DataType
    seed: int
    rank: int
    step: _containers.RepeatedScalarFieldContainer[int]
    stream: int
    first_row: int
    mask_unknown: bool
    layers: _containers.RepeatedScalarFieldContainer[int]
    distribution: Distribution
    alpha: float
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., tree: _Optional[_Union[TreeId, _Mapping]] = ..., items: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., negatives: _Optional[_Iterable[int]] = ..., negatives_per_layer: _Optional[int] = ..., omit_positive: bool = ..., dtype: _Optional[_Union[_values_pb2.DataType, str]] = ..., seed: _Optional[int] = ..., rank: _Optional[int] = ..., step: _Optional[_Iterable[int]] = ..., stream: _Optional[int] = ..., first_row: _Optional[int] = ..., mask_unknown: bool = ..., layers: _Optional[_Iterable[int]] = ..., distribution: _Optional[_Union[Distribution, str]] = ..., alpha: _Optional[float] = ...) -> None: ...

class SampleResponse(_message.Message):
    __slots__ = ("payload", "payload_size", "version", "nodes", "depths", "fills", "log_q")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    DEPTHS_FIELD_NUMBER: _ClassVar[int]
    FILLS_FIELD_NUMBER: _ClassVar[int]
    LOG_Q_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    version: str
    nodes: _values_pb2.Tensor
    depths: _values_pb2.Tensor
    fills: _values_pb2.Tensor
    log_q: _values_pb2.Tensor
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., version: _Optional[str] = ..., nodes: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., depths: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., fills: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., log_q: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ...) -> None: ...

class AncestorsRequest(_message.Message):
    __slots__ = ("payload", "payload_size", "tree", "items", "dtype", "mask_unknown", "layers")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    TREE_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    MASK_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    tree: TreeId
    items: _values_pb2.Tensor
    dtype: _values_pb2.DataType
    mask_unknown: bool
    layers: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., tree: _Optional[_Union[TreeId, _Mapping]] = ..., items: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., dtype: _Optional[_Union[_values_pb2.DataType, str]] = ..., mask_unknown: bool = ..., layers: _Optional[_Iterable[int]] = ...) -> None: ...

class AncestorsResponse(_message.Message):
    __slots__ = ("payload", "payload_size", "version", "nodes", "depths")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    DEPTHS_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    version: str
    nodes: _values_pb2.Tensor
    depths: _values_pb2.Tensor
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., version: _Optional[str] = ..., nodes: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., depths: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ChildrenRequest(_message.Message):
    __slots__ = ("payload", "payload_size", "tree", "nodes", "dtype", "mask_unknown")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    TREE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    MASK_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    tree: TreeId
    nodes: _values_pb2.Tensor
    dtype: _values_pb2.DataType
    mask_unknown: bool
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., tree: _Optional[_Union[TreeId, _Mapping]] = ..., nodes: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., dtype: _Optional[_Union[_values_pb2.DataType, str]] = ..., mask_unknown: bool = ...) -> None: ...

class ChildrenResponse(_message.Message):
    __slots__ = ("payload", "payload_size", "version", "nodes", "counts", "is_leaf", "items")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    IS_LEAF_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    version: str
    nodes: _values_pb2.Tensor
    counts: _values_pb2.Tensor
    is_leaf: _values_pb2.Tensor
    items: _values_pb2.Tensor
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., version: _Optional[str] = ..., nodes: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., counts: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., is_leaf: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., items: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ...) -> None: ...

class AttributesRequest(_message.Message):
    __slots__ = ("payload", "payload_size", "tree", "nodes", "names", "mask_unknown")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    TREE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    MASK_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    tree: TreeId
    nodes: _values_pb2.Tensor
    names: _containers.RepeatedScalarFieldContainer[str]
    mask_unknown: bool
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., tree: _Optional[_Union[TreeId, _Mapping]] = ..., nodes: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., names: _Optional[_Iterable[str]] = ..., mask_unknown: bool = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ("name", "values")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    name: str
    values: _values_pb2.Tensor
    def __init__(self, name: _Optional[str] = ..., values: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ...) -> None: ...

class AttributesResponse(_message.Message):
    __slots__ = ("payload", "payload_size", "version", "attributes")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    version: str
    attributes: _containers.RepeatedCompositeFieldContainer[Attribute]
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., version: _Optional[str] = ..., attributes: _Optional[_Iterable[_Union[Attribute, _Mapping]]] = ...) -> None: ...

class Section(_message.Message):
    __slots__ = ("name", "dtype", "shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: _values_pb2.DataType
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[_values_pb2.DataType, str]] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class ReadTreeRequest(_message.Message):
    __slots__ = ("payload", "payload_size", "tree", "section", "start")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    TREE_FIELD_NUMBER: _ClassVar[int]
    SECTION_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    tree: TreeId
    section: str
    start: int
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., tree: _Optional[_Union[TreeId, _Mapping]] = ..., section: _Optional[str] = ..., start: _Optional[int] = ...) -> None: ...

class ReadTreeResponse(_message.Message):
    __slots__ = ("payload", "payload_size", "version", "checksum", "sections", "data")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    SECTIONS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    version: str
    checksum: str
    sections: _containers.RepeatedCompositeFieldContainer[Section]
    data: _values_pb2.Tensor
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., version: _Optional[str] = ..., checksum: _Optional[str] = ..., sections: _Optional[_Iterable[_Union[Section, _Mapping]]] = ..., data: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ...) -> None: ...

class CutoffStack(_message.Message):
    __slots__ = ("x", "keep", "drop", "pad", "row_keep", "row_drop_left", "row_pad_left")
    X_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    DROP_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    ROW_KEEP_FIELD_NUMBER: _ClassVar[int]
    ROW_DROP_LEFT_FIELD_NUMBER: _ClassVar[int]
    ROW_PAD_LEFT_FIELD_NUMBER: _ClassVar[int]
    x: _values_pb2.Ragged
    keep: int
    drop: Side
    pad: Side
    row_keep: _values_pb2.Tensor
    row_drop_left: _values_pb2.Tensor
    row_pad_left: _values_pb2.Tensor
    def __init__(self, x: _Optional[_Union[_values_pb2.Ragged, _Mapping]] = ..., keep: _Optional[int] = ..., drop: _Optional[_Union[Side, str]] = ..., pad: _Optional[_Union[Side, str]] = ..., row_keep: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., row_drop_left: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., row_pad_left: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ...) -> None: ...

class CutoffRequest(_message.Message):
    __slots__ = ("payload", "payload_size", "stacks")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    STACKS_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    stacks: _containers.RepeatedCompositeFieldContainer[CutoffStack]
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., stacks: _Optional[_Iterable[_Union[CutoffStack, _Mapping]]] = ...) -> None: ...

class CutoffResponse(_message.Message):
    __slots__ = ("payload", "payload_size", "kept")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    kept: _containers.RepeatedCompositeFieldContainer[_values_pb2.Ragged]
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., kept: _Optional[_Iterable[_Union[_values_pb2.Ragged, _Mapping]]] = ...) -> None: ...

class CrossRequest(_message.Message):
    __slots__ = ("payload", "payload_size", "x", "y", "first_duplicate", "pairing", "x_rows", "buckets")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    FIRST_DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    PAIRING_FIELD_NUMBER: _ClassVar[int]
    X_ROWS_FIELD_NUMBER: _ClassVar[int]
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    x: _values_pb2.Ragged
    y: _values_pb2.Ragged
    first_duplicate: bool
    pairing: Pairing
    x_rows: _values_pb2.Tensor
    buckets: int
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., x: _Optional[_Union[_values_pb2.Ragged, _Mapping]] = ..., y: _Optional[_Union[_values_pb2.Ragged, _Mapping]] = ..., first_duplicate: bool = ..., pairing: _Optional[_Union[Pairing, str]] = ..., x_rows: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., buckets: _Optional[int] = ...) -> None: ...

class CrossResponse(_message.Message):
    __slots__ = ("payload", "payload_size", "crossed")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    CROSSED_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    crossed: _values_pb2.Ragged
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., crossed: _Optional[_Union[_values_pb2.Ragged, _Mapping]] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("payload", "payload_size", "pipeline", "digest", "node", "inputs")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    PIPELINE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    pipeline: _values_pb2.Tensor
    digest: bytes
    node: _pipeline_pb2.Node
    inputs: _values_pb2.Bundle
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., pipeline: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., digest: _Optional[bytes] = ..., node: _Optional[_Union[_pipeline_pb2.Node, _Mapping]] = ..., inputs: _Optional[_Union[_values_pb2.Bundle, _Mapping]] = ...) -> None: ...

class RunResponse(_message.Message):
    __slots__ = ("payload", "payload_size", "result")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    payload_size: int
    result: _values_pb2.Value
    def __init__(self, payload: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., result: _Optional[_Union[_values_pb2.Value, _Mapping]] = ...) -> None: ...
