"""Choosing devices and threads, on a machine that may have no GPU."""

import pytest

import ortgen as og
from ortgen.runtime import providers
from ortgen.runtime.cores import usable_cores
from support.generation import greedy, run


@pytest.mark.parametrize(
    ("device", "package"), [("cuda", "onnxruntime-gpu"), ("cuda:1", "onnxruntime-gpu"), ("dml", "directml")]
)
def test_an_absent_device_says_what_to_install(tiny_fp32, device, package):
    if og.is_cuda_available() or og.is_dml_available():
        pytest.skip("this machine has a GPU")
    with pytest.raises(og.ModelError, match=package):
        og.Model(tiny_fp32, device=device)


def test_a_configs_provider_is_never_dropped_silently(tiny_fp32):
    config = og.Config(tiny_fp32)
    config.append_provider("NoSuchExecutionProvider")
    with pytest.raises(og.ModelError, match="cannot run on NoSuch"):
        og.Model(config)
    assert og.Model(config, device="cpu", threads=1).device_type == "CPU"
    config.clear_providers()
    config.append_provider("cpu")
    assert og.Model(config, threads=1).device_type == "CPU"


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cpu:0", "", 0])
def test_a_malformed_device_lists_the_choices(tiny_fp32, device):
    with pytest.raises(ValueError, match="'cuda:N'"):
        og.Model(tiny_fp32, device=device)


def test_the_gpu_device_id(monkeypatch):
    monkeypatch.setattr(providers, "_gpu_device_id", None)
    monkeypatch.setenv("ONNXRUNTIME_CUDA_DEVICE_ID", "3")
    assert og.get_current_gpu_device_id() == 3
    og.set_current_gpu_device_id(1)
    with pytest.raises(ValueError, match="-1"):
        og.set_current_gpu_device_id(-1)
    assert og.get_current_gpu_device_id() == 1


def test_a_file_that_is_no_provider_library_is_refused(tmp_path):
    with pytest.raises(RuntimeError, match="not found"):
        og.register_execution_provider_library("mine", tmp_path / "absent.so")
    (tmp_path / "empty.so").touch()
    with pytest.raises(og.OrtException, match=r"empty\.so"):
        og.register_execution_provider_library("mine", tmp_path / "empty.so")


def test_graph_capture_has_no_effect_on_the_cpu(tiny_fp32):
    model = og.Model(tiny_fp32, threads=1, tuned=False)
    params = og.GeneratorParams(model)
    params.try_use_cuda_graph_with_max_batch_size(4)
    generator = og.Generator(model, params)
    generator.append_tokens([5, 6])
    assert run(generator, 5) == greedy(model, [5, 6], 5)


def test_threads_come_from_the_argument_then_the_config_then_the_environment(tiny_fp32, monkeypatch):
    monkeypatch.setenv("ONNXRUNTIME_INTRA_OP_NUM_THREADS", "3")
    config = og.Config(tiny_fp32)
    assert og.Model(config).info.threads == 3
    config.overlay({"model": {"decoder": {"session_options": {"intra_op_num_threads": 2}}}})
    assert [og.Model(config, threads=threads).info.threads for threads in (None, 1)] == [2, 1]
    monkeypatch.setenv("ONNXRUNTIME_INTRA_OP_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="ONNXRUNTIME_INTRA_OP_NUM_THREADS is 'many'"):
        og.Model(tiny_fp32)


@pytest.mark.parametrize("threads", [0, -1, 1.5, True, 10**6, "2"])
def test_a_bad_thread_count_is_refused(tiny_fp32, threads):
    with pytest.raises(ValueError, match="threads must be an integer from 1"):
        og.Model(tiny_fp32, threads=threads)


@pytest.mark.parametrize(
    ("cpus", "cgroup", "limits", "expected"),
    [
        (range(8), "", {}, 4),
        ([0, 4, 1], "0::/", {"cpu.max": "max 100000"}, 2),
        (range(8), "0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 2),
        (range(8), "0::/hidden", {"cpu.max": "50000 100000"}, 1),
        (
            range(8),
            "3:cpu,cpuacct:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            3,
        ),
        (range(8), "3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 4),
    ],
)
def test_default_threads_are_physical_cores_within_the_quota(tmp_path, cpus, cgroup, limits, expected):
    files = {f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}
    files |= {"proc/self/cgroup": cgroup} | {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    assert usable_cores(set(cpus), system_root(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("cpus", "intel_list", "capacities", "expected"),
    [
        (range(12), "0-4,7", [], 6),
        (range(12), "0-1", [], 12),
        (range(3, 12), "0-5", [], 9),
        (range(8), "", [280] * 3 + [855] * 4 + [1024], 5),
        (range(8), "", [1024] * 8, 8),
    ],
)
def test_default_threads_leave_out_efficiency_cores(tmp_path, cpus, intel_list, capacities, expected):
    files = {f"sys/devices/system/cpu/cpu{n}/cpu_capacity": str(value) for n, value in enumerate(capacities)}
    files |= {"sys/devices/cpu_core/cpus": intel_list} if intel_list else {}
    assert usable_cores(set(cpus), system_root(tmp_path, files)) == expected


def system_root(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n", encoding="utf-8")
    return root
