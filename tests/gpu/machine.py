"""The GPU that these tests run on. In a rehearsal it is the stand-in."""

import os

import torch

IS_REHEARSAL = "GPU_REHEARSAL" in os.environ


def gpu():
    """Every test and every trainable calls this first."""
    if IS_REHEARSAL:
        from support import fake_cuda

        fake_cuda.install(total_bytes=10**8)
    return "cuda"


def gpu_count():
    return 2 if IS_REHEARSAL else torch.cuda.device_count()


def keep_busy():
    """Queues about a tenth of a second of work, so that a missing wait shows."""
    if not IS_REHEARSAL:
        torch.cuda._sleep(200_000_000)
