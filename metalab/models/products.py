"""Large matrix products, by the quickest route."""

import torch
import torch.nn.functional as F
from torch import Tensor


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None, tile: int) -> Tensor:
    """`F.linear` of rows [N, D], where `tile` is some tens and divides N.

    On a CPU in fp32 it is a convolution, which oneDNN runs up to four times as fast as MKL runs the product.
    """
    if rows.device.type != "cpu" or torch.is_autocast_enabled("cpu") or len(weight) == 1:
        return F.linear(rows, weight, bias)
    maps = rows.view(-1, 1, tile, rows.shape[1]).permute(0, 3, 1, 2)  # a column's backward pass is far slower
    return F.conv2d(maps, weight[..., None, None], bias).permute(0, 2, 3, 1).flatten(0, 2)
