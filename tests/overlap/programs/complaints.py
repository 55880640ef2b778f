"""Prints as JSON where PyTorch's warnings point, and the frames of its errors."""

import json
import traceback
import warnings

import torch
from torch import nn

x = torch.ones(3, 4)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("default")
    for _ in range(2):  # each is shown once for its line
        nn.functional.mse_loss(x, x[0])
        nn.MSELoss()(x, x[0])
        nn.functional.softmax(x)
        nn.Softmax()(x)
    torch.add(x, 1, out=torch.empty(1))  # from C++

errors = []
for call in (lambda: x @ x, lambda: nn.functional.dropout(x, 2)):
    try:
        call()
    except (RuntimeError, ValueError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        errors.append(
            list(dict.fromkeys(frame.filename for frame in frames if "overrides" not in frame.filename))
        )
print(json.dumps({"warnings": [(each.filename, each.lineno) for each in caught], "errors": errors}))
