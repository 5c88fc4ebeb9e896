"""The processor's peak rate of arithmetic, for a benchmark to measure in turns with its rows."""

import json
import subprocess
from pathlib import Path


def peak_gflops(cpu_benchmark: Path) -> float:
    flags = ["--benchmark_filter=peak", "--benchmark_min_time=0.2", "--benchmark_format=json"]
    output = subprocess.run([cpu_benchmark, *flags], capture_output=True, check=True).stdout
    return json.loads(output)["benchmarks"][0]["flops"] / 1e9
