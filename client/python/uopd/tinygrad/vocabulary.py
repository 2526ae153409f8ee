"""uopd's names for tinygrad's element types and arithmetic."""

from __future__ import annotations

from tinygrad.dtype import DType, dtypes, least_upper_dtype
from tinygrad.uop.ops import Ops

from uopd.v1 import graph_pb2 as pb
from uopd.v1.graph_pb2 import Node

ALU: dict[Ops, Node.Op] = {
    Ops.NEG: Node.NEG,
    Ops.RECIPROCAL: Node.RECIP,
    Ops.SQRT: Node.SQRT,
    Ops.EXP2: Node.EXP2,
    Ops.LOG2: Node.LOG2,
    Ops.SIN: Node.SIN,
    Ops.TRUNC: Node.TRUNC,
    Ops.ADD: Node.ADD,
    Ops.SUB: Node.SUB,
    Ops.MUL: Node.MUL,
    Ops.FDIV: Node.FDIV,
    Ops.FLOORDIV: Node.DIV,
    Ops.FLOORMOD: Node.MOD,
    Ops.CDIV: Node.TRUNCDIV,
    Ops.CMOD: Node.TRUNCMOD,
    Ops.MAX: Node.MAX,
    Ops.POW: Node.POW,
    Ops.AND: Node.AND,
    Ops.OR: Node.OR,
    Ops.XOR: Node.XOR,
    Ops.SHL: Node.SHL,
    Ops.SHR: Node.SHR,
    Ops.THREEFRY: Node.THREEFRY,
    Ops.CMPLT: Node.CMPLT,
    Ops.CMPEQ: Node.CMPEQ,
    Ops.CMPNE: Node.CMPNE,
    Ops.MULACC: Node.MULACC,
}

# Values of these types take their type from their consumer.
WEAK = frozenset(dtypes.weaks)

# Weak integers are exact, so they are computed in 64 bits; the daemon narrows what it can.
SCALAR_TYPES: dict[DType, pb.ScalarType] = {
    dtypes.bool: pb.BOOL,
    dtypes.int8: pb.INT8,
    dtypes.uint8: pb.UINT8,
    dtypes.int16: pb.INT16,
    dtypes.uint16: pb.UINT16,
    dtypes.int32: pb.INT32,
    dtypes.uint32: pb.UINT32,
    dtypes.int64: pb.INT64,
    dtypes.uint64: pb.UINT64,
    dtypes.weakint: pb.INDEX,
    dtypes.fp8e4m3: pb.FLOAT8_E4M3,
    dtypes.fp8e5m2: pb.FLOAT8_E5M2,
    dtypes.fp8e4m3fnuz: pb.FLOAT8_E4M3_FNUZ,
    dtypes.fp8e5m2fnuz: pb.FLOAT8_E5M2_FNUZ,
    dtypes.float16: pb.FLOAT16,
    dtypes.bfloat16: pb.BFLOAT16,
    dtypes.float32: pb.FLOAT32,
    dtypes.float64: pb.FLOAT64,
}


def working_type(own: DType, wanted: DType) -> DType:
    """The type in which to do arithmetic of type `own` for a consumer that wants `wanted`.

    The consumer can widen a weak computation, but never narrows it.
    """
    if own is dtypes.weakint:
        return wanted if wanted is dtypes.uint64 else own
    if own is not dtypes.weakfloat:
        return own
    if wanted is not own and dtypes.is_float(wanted):
        return least_upper_dtype(wanted, dtypes.default_float)
    return dtypes.default_float
