"""Which of torch's operators a model file may call without `--trust-model`."""

import torch

_NAMESPACES = frozenset(
    {"aten", "prim", "prims", "quantized", "_quantized", "quantized_decomposed", "onednn"}
    | {"mkldnn", "mkldnn_prepacked", "mkl", "prepacked", "torchvision"}
)
# An operator can reach a file or another machine only through a name. So each argument that is
# text must be one of these: an option, a message, or an operand of TorchScript's own strings.
_TEXTS = """
UPLO a activation algorithm api_name approximate assert_msg attr b binary_attr binary_post_op chars
cls device_type dict driver el equation fillchar idx ind indexing input inputs interpolation item
key l message mode msg new norm old ord p pad_mode padding padding_side post_op_algorithm
post_op_name reduce rounding_mode s self separator side string substr t to_add type unary_algorithm
unary_attr unary_post_op unary_post_op_algorithm values
"""
# Older versions of torch have named tensors, and so overloads whose axes are text.
_AXES = "dim dim0 dim1 dim2 dims end_dim names order out_dim outdim start_dim"
_PLAIN_ARGUMENTS = frozenset((_TEXTS + _AXES).split())
# These take their arguments unchecked, so the rule above cannot vouch for them.
_WITHOUT_A_SCHEMA = ("prim::PythonOp", "prim::rpc_async", "prim::rpc_remote", "prim::rpc_sync")


def is_safe(namespace: str, name: str) -> bool:
    """Whether all overloads of the operator are pure computation. An unknown one cannot run."""
    operator = f"{namespace}::{name}"
    if namespace not in _NAMESPACES or operator in _WITHOUT_A_SCHEMA:
        return False
    return all(
        argument.name in _PLAIN_ARGUMENTS
        for schema in torch._C._jit_get_schemas_for_operator(operator)
        for argument in schema.arguments
        if "str" in str(argument.type)
    )
