"""This process's place among those that share a job."""

import torch.distributed as dist


def rank_and_world() -> tuple[int, int]:
    """This process's number, from 0, and how many there are."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def is_first_rank() -> bool:
    return rank_and_world()[0] == 0
