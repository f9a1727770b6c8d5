"""The serial share of a decode step, and what Amdahl's law makes of it on more cores.

    python benchmarks/threads.py MODEL

The serial share is the part of a step's time that the calling thread spends alone: everything outside the jobs that it
shares out, Python included. The projection assumes that memory bandwidth grows with the threads, so it is an upper
bound.
"""

import argparse
import statistics
import time

import numpy as np

import ortgen as og
from ortgen._core import _testing  # type: ignore[attr-defined]
from suite.cases import CASES, Case
from suite.report import table

_THREADS, _PROJECTED_THREADS = 2, 16
_CASES = [CASES["decode"], CASES["decode_top_p"], Case("top-p batch of 8", 8, 16, 32, sampled=True)]


def serial_shares(model: og.Model, case: Case) -> list[float]:
    """One for each step."""
    params, limit = og.GeneratorParams(model), case.prompt + case.steps + 2
    params.set_search_options(batch_size=case.batch, min_length=limit, max_length=limit)
    params.set_search_options(do_sample=case.sampled, top_k=0, top_p=0.9, temperature=0.8)
    generator = og.Generator(model, params)
    generator.append_tokens(np.random.default_rng(0).integers(100, 20_000, (case.batch, case.prompt), np.int32))
    generator.generate_next_token()
    clocks = [(time.perf_counter(), _testing.seconds_in_shared_jobs())]
    for _ in range(case.steps):
        generator.generate_next_token()
        clocks.append((time.perf_counter(), _testing.seconds_in_shared_jobs()))
    return [float(1 - shared / total) for total, shared in np.diff(clocks, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    model = og.Model(parser.parse_args().model, threads=_THREADS)
    rows = []
    for case in _CASES:
        share = statistics.median(serial_shares(model, case))
        gain = 1 / (share + (1 - share) * _THREADS / _PROJECTED_THREADS)
        rows.append([case.title, f"{share:.1%}", f"{gain:.1f}x"])
    print(table(["case", f"serial share on {_THREADS} threads", f"projected gain on {_PROJECTED_THREADS}"], rows))


if __name__ == "__main__":
    main()
