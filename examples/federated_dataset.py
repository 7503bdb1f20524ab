"""Ten sites from Flower Datasets, which `pip install flwr-datasets[vision]` brings.

healsplit run --dataset examples/federated_dataset.py:sites --partition site --data-dir ylecun/mnist
"""

from flwr_datasets import FederatedDataset
from flwr_datasets.partitioner import DirichletPartitioner
from torch.utils.data import Dataset
from torchvision.transforms.functional import to_tensor

SITES = 10


class Pairs(Dataset):
    """A Hugging Face data set of images as (tensor, label)."""

    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        return to_tensor(row["image"]), row["label"]


def sites(data_dir):
    """`data_dir` is a data set on the hub or in a folder. Seeded, because every process calls this."""
    partitioner = DirichletPartitioner(SITES, partition_by="label", alpha=1.0, seed=0)
    data = FederatedDataset(dataset=data_dir, partitioners={"train": partitioner}, seed=0)
    train = {f"site-{number}": Pairs(data.load_partition(number)) for number in range(SITES)}
    return {"train": train, "test": Pairs(data.load_split("test"))}
