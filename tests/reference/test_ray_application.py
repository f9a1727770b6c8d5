"""The Ray Serve application as it is built, which starts no Ray."""

import pytest

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")


@pytest.mark.parametrize(
    ("arguments", "gpus", "device"),
    [
        ({}, 0, None),
        ({"gpus": "0"}, 0, None),
        ({"gpus": "1"}, 1, "cuda"),
        ({"gpus": 0.5, "device": "webgpu"}, 0.5, "webgpu"),
    ],
)
def test_a_replica_runs_on_the_gpu_that_it_reserves(arguments, gpus, device):
    from ortgen.server.ray_serve import build_app

    deployment = build_app({"model": "any", **arguments})._bound_deployment
    assert deployment.ray_actor_options["num_gpus"] == gpus
    assert deployment.init_args[1]["device"] == device
