"""What a simulation's own Ray starts in place of a worker."""

from healsplit_flwr.support.forking import stand_in

if __name__ == "__main__":
    stand_in("ray._private.workers.default_worker")
