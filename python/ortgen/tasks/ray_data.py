"""Offline batches on Ray Data."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ortgen._arguments import check_texts
from ortgen._errors import ArgumentError, ModelError
from ortgen.runtime.providers import parse_device
from ortgen.tasks.batch.fields import Request, is_empty
from ortgen.tasks.batch.fingerprint import fingerprint
from ortgen.tasks.batch.requests import complete_all
from ortgen.tasks.text.pipeline import Pipeline, batcher_of

Columns = dict[str, npt.NDArray[Any]]

# What a failed row gets, so that a column has one type in every block.
_EMPTY_RESULT = {"text": "", "finish_reason": "", "tokens_in": 0, "tokens_out": 0, "error": ""}
_BLOCK_ROWS = 32


class Completer:
    """A callable for `Dataset.map_batches`, which keeps one model in each actor.

    It reads each row's "prompt" or, if that is empty, its "messages", and adds "text", "finish_reason", "tokens_in",
    "tokens_out" and "error", which is empty unless the row failed. `options` are keywords of `Pipeline.stream`, for
    every row; `option_columns` names the columns that override them for one row. The other keywords are `Pipeline`'s.
    With "tools" among the options it also adds "tool_calls", as JSON, and for a model that reasons, "reasoning".
    """

    def __init__(
        self,
        spec: str,
        options: Mapping[str, Any] | None = None,
        *,
        option_columns: Sequence[str] = (),
        **pipeline_options: Any,
    ) -> None:
        self._pipeline = Pipeline(spec, **pipeline_options)
        self._options = options or {}
        self._option_columns = check_texts(option_columns, "option_columns")

    def __call__(self, batch: Columns) -> Columns:
        columns = [name for name in ("prompt", "messages") if name in batch]
        if not columns:
            raise ArgumentError(f'the dataset needs a "prompt" or a "messages" column; it has {", ".join(batch)}')
        if absent := [name for name in self._option_columns if name not in batch]:
            raise ArgumentError(f'option_columns names "{absent[0]}", but the dataset has {", ".join(batch)}')

        def request(row: int) -> Request:
            filled = [name for name in columns if not is_empty(batch[name][row])]
            return {name: batch[name][row] for name in (*filled[:1], *self._option_columns)}

        results = self._complete([request(row) for row in range(len(batch[columns[0]]))])
        for result in results:
            if "tool_calls" in result:
                result["tool_calls"] = json.dumps(result["tool_calls"], ensure_ascii=False)
        # A column that no row can fill would only be in the way.
        extras = {"tool_calls": ""} if "tools" in (*self._options, *self._option_columns) else {}
        extras |= {"reasoning": ""} if batcher_of(self._pipeline).chat.reasons else {}
        return batch | {
            name: np.array([result.get(name, empty) for result in results], object if empty == "" else np.int64)
            for name, empty in (_EMPTY_RESULT | extras).items()
        }

    def _complete(self, requests: Sequence[Request]) -> list[dict[str, Any]]:
        results = dict(complete_all(self._pipeline, enumerate(requests), self._options))
        return [results[index] for index in range(len(requests))]


class _LineCompleter(Completer):
    """Requests and results travel as JSON text, since each line may have fields of its own."""

    def __call__(self, batch: Columns) -> Columns:
        try:
            batcher_of(self._pipeline)
        except RuntimeError as error:  # as data, because Ray buries an exception in pages of traceback
            return {"load_error": np.array([str(error)], object)}
        results = [json.dumps(result) for result in self._complete([json.loads(line) for line in batch["request"]])]
        return {"line": batch["line"], "result": np.array(results, object)}


class WorkerPlan(NamedTuple):
    """What each worker reserves, and how many of them the cluster has room for."""

    cpus: int
    gpus: int
    workers: int


def plan_workers(pipeline_options: Mapping[str, Any], cluster: Mapping[str, float]) -> WorkerPlan:
    """`cluster` is Ray's count of each resource."""
    device, cpus, cluster_gpus = pipeline_options.get("device"), pipeline_options["threads"], int(cluster.get("GPU", 0))
    workers = max(1, int(cluster.get("CPU", 1) // cpus))
    if device == "auto":
        device = "cuda" if cluster_gpus else "cpu"
    provider, options = parse_device(device or "cpu")
    if provider != "CUDA":
        return WorkerPlan(cpus, 0, workers)
    if options.get("device_id", "0") != "0":
        raise ArgumentError(f"Ray chooses each worker's GPU, and shows it no other: use the device cuda, not {device}")
    if not cluster_gpus:
        raise ArgumentError(f"the device is {device}, but the Ray cluster has no GPU")
    return WorkerPlan(cpus, 1, min(workers, cluster_gpus))


def fingerprint_on_ray(spec: str, pipeline_options: Mapping[str, Any]) -> str:
    """The model's `fingerprint`, from a worker: this machine need not have the model."""
    import ray

    task = ray.remote(num_gpus=plan_workers(pipeline_options, ray.cluster_resources()).gpus)(_fingerprint_or_error)
    found: str | ModelError = ray.get(task.remote(spec, dict(pipeline_options)))
    if isinstance(found, ModelError):
        raise found
    return found


def _fingerprint_or_error(spec: str, pipeline_options: dict[str, Any]) -> str | ModelError:
    try:
        return fingerprint(batcher_of(Pipeline(spec, **pipeline_options)).model)
    except (RuntimeError, OSError) as error:
        return ModelError(f"on a Ray worker: {error}")


def complete_on_ray(
    spec: str, pipeline_options: Mapping[str, Any], requests: Sequence[tuple[int, str]], defaults: Mapping[str, Any]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """`complete_all` over as many actors as the connected cluster has room for."""
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    # Quoted, because a line may hold bytes that are not text, and only that line may fail.
    rows = [{"line": line, "request": json.dumps(request)} for line, request in requests]
    blocks = -(-len(rows) // _BLOCK_ROWS)
    plan = plan_workers(pipeline_options, ray.cluster_resources())
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    results = ray.data.from_items(rows, override_num_blocks=blocks).map_batches(
        _LineCompleter,
        fn_constructor_args=(spec, defaults),
        fn_constructor_kwargs=dict(pipeline_options),
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=max(1, min(blocks, plan.workers))),
        batch_size=None,
        num_cpus=plan.cpus,
        num_gpus=plan.gpus,
    )
    for block in results.iter_batches(batch_size=None, prefetch_batches=0):
        if "load_error" in block:
            raise ModelError(f"on a Ray worker: {block['load_error'][0]}")
        for line, result in zip(block["line"].tolist(), block["result"], strict=True):
            yield line, json.loads(result)
