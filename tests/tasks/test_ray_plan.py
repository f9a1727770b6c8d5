"""What `ortgen batch --ray` asks of a cluster."""

import pytest

from ortgen.tasks.ray_data import WorkerPlan, plan_workers

MIXED = {"CPU": 16.0, "GPU": 3.0}


@pytest.mark.parametrize(
    ("device", "cluster", "expected"),
    [
        (None, MIXED, WorkerPlan(cpus=2, gpus=0, workers=8)),
        ("cpu", MIXED, WorkerPlan(cpus=2, gpus=0, workers=8)),
        ("cuda", MIXED, WorkerPlan(cpus=2, gpus=1, workers=3)),
        ("CUDA:0", {"CPU": 4.0, "GPU": 8.0}, WorkerPlan(cpus=2, gpus=1, workers=2)),
        ("auto", MIXED, WorkerPlan(cpus=2, gpus=1, workers=3)),
        ("auto", {"CPU": 1.0}, WorkerPlan(cpus=2, gpus=0, workers=1)),
    ],
)
def test_each_cuda_worker_has_a_gpu_of_its_own(device, cluster, expected):
    assert plan_workers({"device": device, "threads": 2}, cluster) == expected


@pytest.mark.parametrize(
    ("device", "cluster", "cause"),
    [("cuda", {"CPU": 4.0}, "has no GPU"), ("cuda:1", MIXED, "not cuda:1"), ("gpu", MIXED, "'cuda:N'")],
)
def test_a_device_that_no_worker_could_have(device, cluster, cause):
    with pytest.raises(ValueError, match=cause):
        plan_workers({"device": device, "threads": 2}, cluster)
