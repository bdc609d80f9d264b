"""`python -m benchmarks [PART ...] [--runs N] [--avx2]`. Run it on an otherwise idle machine."""

import os
import platform
from enum import StrEnum
from typing import Annotated, Any

import typer

_AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


class Part(StrEnum):
    speed = "speed"
    profile = "profile"
    checkpoints = "checkpoints"
    memory = "memory"
    report = "report"
    pages = "pages"
    gpt2 = "gpt2"
    compressed = "compressed"
    bits = "bits"


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="Default: all.")] = None,
    runs: Annotated[int, typer.Option(min=1, help="Repeats each part, and gives ranges.")] = 1,
    avx2: Annotated[bool, typer.Option("--avx2", help="Switches AVX-512 off.")] = False,
) -> None:
    # The libraries read these when they are imported.
    os.environ.update(_AVX2_ONLY if avx2 else {})
    import torch

    from benchmarks.commands import checkpoints_table, report_table
    from benchmarks.constructions import bits_table, compressed_table
    from benchmarks.pages import pages_table
    from benchmarks.routines import profile_table
    from benchmarks.scaling import gpt2_table, training_memory_table
    from benchmarks.speed import speed_table
    from interp.support.parallel import usable_cores

    tables = {
        Part.speed: speed_table,
        Part.profile: profile_table,
        Part.checkpoints: checkpoints_table,
        Part.memory: training_memory_table,
        Part.report: report_table,
        Part.pages: pages_table,
        Part.gpt2: gpt2_table,
        Part.compressed: compressed_table,
        Part.bits: bits_table,
    }
    machine = f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"
    print(f"{machine}, {usable_cores()} cores, torch {torch.__version__}")
    for part in parts or Part:
        print(f"\n{part}\n{_ranges([tables[part]() for _ in range(runs)]).to_string()}", flush=True)


def _ranges(tables: list[Any]) -> Any:
    first = tables[0].round(2)
    for name in first.select_dtypes("number") if len(tables) > 1 else ():
        cells = zip(*(table[name].round(2) for table in tables), strict=True)
        first[name] = [f"{min(each):g} to {max(each):g}" for each in cells]
    return first


if __name__ == "__main__":
    typer.run(main)
