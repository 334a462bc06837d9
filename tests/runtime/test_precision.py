import pytest
import torch
from torch.backends import cuda

from bench.runtime.precision import deterministic_algorithms


def choice():
    enabled = torch.are_deterministic_algorithms_enabled()
    return enabled, torch.is_deterministic_algorithms_warn_only_enabled()


def attention_kernels():
    names = "math", "flash", "mem_efficient", "cudnn"
    return [name for name in names if getattr(cuda, f"{name}_sdp_enabled")()]


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("warn_only", [False, True])
def test_attention_is_unfused_unless_the_caller_is_strict_and_all_is_put_back(enabled, warn_only):
    usual, strict = attention_kernels(), enabled and not warn_only
    torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
    try:
        with pytest.raises(KeyError), deterministic_algorithms():
            with deterministic_algorithms():
                pass
            assert choice() == (True, not strict)
            assert attention_kernels() == (usual if strict else ["math"])
            raise KeyError
        assert choice() == (enabled, warn_only) and attention_kernels() == usual
    finally:
        torch.use_deterministic_algorithms(False)
