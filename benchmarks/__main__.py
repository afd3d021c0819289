"""python -m benchmarks [JOB ...]: compare ridgekit with its peers. Exits with 1 if a target is missed."""

import argparse
import time
import traceback

from benchmarks import files, gpu, interfaces, peers, timing

DEFAULT_JOBS = {
    "default": peers.benchmark_default_fit,
    "skewed": peers.benchmark_skewed_data,
    "loop": peers.benchmark_repeated_calls,
    "summary": peers.benchmark_summary,
    "fixed": peers.benchmark_fixed_k,
    "many-columns": peers.benchmark_many_columns,
    "wide": peers.benchmark_wide_data,
    "leave-one-out": peers.benchmark_leave_one_out,
    "folds": peers.benchmark_k_fold,
    "targets": peers.benchmark_many_targets,
    "vifs": peers.benchmark_vifs,
    "sparse": peers.benchmark_sparse_data,
    "ill-conditioned": peers.benchmark_ill_conditioned,
    "growth": peers.benchmark_scaling,
    "rules": peers.benchmark_rules,
    "tensors": interfaces.benchmark_tensors,
    "overheads": interfaces.benchmark_overheads,
    "one-row": interfaces.benchmark_single_row,
    "simulation": interfaces.benchmark_simulation,
    "start-up": interfaces.benchmark_startup,
    "files": files.benchmark_files,
}
OPTIONAL_JOBS = {
    "gpu": gpu.benchmark_gpu,
    "routes": interfaces.benchmark_containers,
    "commands": interfaces.benchmark_commands,
    "everything": interfaces.benchmark_all_features,
}
JOBS = DEFAULT_JOBS | OPTIONAL_JOBS

parser = argparse.ArgumentParser(description=__doc__)
jobs_help = f"by default {', '.join(DEFAULT_JOBS)}; on request {', '.join(OPTIONAL_JOBS)}"
parser.add_argument("jobs", nargs="*", metavar="JOB", help=jobs_help)
job_names = parser.parse_args().jobs or list(DEFAULT_JOBS)
for name in set(job_names) - JOBS.keys():
    parser.error(f"there is no job {name!r}")
print(f"{'':66} {'ridgekit':>9} {'peer':>9} {'ratio':>9} {'target':>8}")
for name in job_names:
    start = time.perf_counter()
    try:
        JOBS[name]()
    except Exception:
        traceback.print_exc()
        timing.missed_targets.append(f"{name}, which failed")
    print(f"({name} took {time.perf_counter() - start:.0f} s)", flush=True)
raise SystemExit(f"\nMissed: {'; '.join(timing.missed_targets)}" if timing.missed_targets else 0)
