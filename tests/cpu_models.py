"""Ways to make a model that cannot leave the CPU. Each takes the model and some inputs."""

import copy

import torch
from torch import nn
from torch.ao import quantization


def frozen(model, x):
    return torch.jit.freeze(torch.jit.trace(model.eval(), x))


def frozen_part(model, x):
    return nn.Sequential(nn.Identity(), frozen(model, x))


def dynamic_int8(model, _x):
    return quantization.quantize_dynamic(model)


def static_int8(model, x):
    wrapped = quantization.QuantWrapper(copy.deepcopy(model)).eval()
    wrapped.qconfig = quantization.default_qconfig
    observed = quantization.prepare(wrapped)
    observed(x)
    return quantization.convert(observed)


def traced_int8(model, x):
    return torch.jit.trace(static_int8(model, x), x)


def frozen_int8(model, x):
    return frozen(dynamic_int8(model, x), x)


CPU_ONLY = [frozen, frozen_part, dynamic_int8, static_int8, traced_int8, frozen_int8]
