import torch

import tinyformer
from nightbench import Step, benchmark

WIDTH = 256
torch.set_grad_enabled(False)


@benchmark(params={"length": [256, 512]})
def attention(device, length):
    x = torch.randn(1, 8, length, 32, device=device)
    return lambda: tinyformer.attend(x, x, x)


@benchmark
def feed_forward(device):
    layer, x = tinyformer.FeedForward(WIDTH).to(device), torch.randn(1024, WIDTH, device=device)
    return lambda: layer(x)


@benchmark
def gate(device):
    x, by = torch.randn(2, 1024, WIDTH, device=device)
    return lambda: tinyformer.gate(x, by)


@benchmark
def norm(device):
    x = torch.randn(1024, WIDTH, device=device) * torch.rand(1024, 1, device=device)
    return Step(lambda: tinyformer.rms_norm(x), reference=lambda: torch.rms_norm(x, [WIDTH], eps=1e-6))


@benchmark
def positions(device):
    layer, x = tinyformer.Positions(WIDTH).to(device), torch.randn(1024, WIDTH, device=device)
    return lambda: layer(x)
