import sys

import numpy as np
import torch


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 4)

    def forward(self, x, half):
        y = self.layer(x).tanh()
        return y, y > 0, (half.float() * 2).bfloat16()


torch.manual_seed(0)
inputs = torch.randn(3, 8), torch.randn(5).bfloat16()
program = torch.onnx.export(Network().eval(), inputs, dynamo=True)
outputs = program(*inputs)
assert [output.dtype for output in outputs] == [torch.float32, torch.bool, torch.bfloat16]
np.savez(sys.argv[1], *(output.float() for output in outputs))
