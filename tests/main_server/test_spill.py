import psutil
import torch

from healsplit_flwr.main_server.recorder import Recorder
from healsplit_flwr.main_server.spill import spilled
from healsplit_flwr.support.compute import in_parallel


def test_weights_come_back_as_they_were_from_many_threads():
    rng = torch.Generator().manual_seed(0)
    originals = [
        {
            "weight": torch.randn(2, 3, 4, 5, generator=rng).contiguous(memory_format=torch.channels_last),
            "mask": torch.tensor([True, False, True]),
            "counter": torch.tensor(number),
            "nothing": torch.empty(0, 2),
        }
        for number in range(40)
    ]

    for kept, original in zip(in_parallel(spilled, originals), originals, strict=True):
        torch.testing.assert_close(dict(kept), original, rtol=0, atol=0)


def test_a_record_may_be_larger_than_memory():
    recorder, size = Recorder((2**20,)), 2 ** (4 * psutil.virtual_memory().total).bit_length()
    recorder.append(torch.ones(1, 2**20), torch.zeros(1))
    recorder._file.truncate(size)  # A hole takes no disk.
    recorder._file.seek(size)
    assert recorder.read().smashed[[0, -1], 0].tolist() == [1, 0]
