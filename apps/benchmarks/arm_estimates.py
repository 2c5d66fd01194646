"""Estimates how near the inner loops of the Arm products come to a CPU's multiply peak, with llvm-mca.

The peak is the estimate for the loop's multiplications alone. llvm-mca assumes that every load hits the nearest cache.
"""

import argparse
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

# llvm-mca's names for the cores.
CORES = {"Kunpeng 920": "tsv110", "Graviton 2": "neoverse-n1", "Graviton 3": "neoverse-v1", "Graviton 4": "neoverse-v2"}
NEWER_CORES = ["Graviton 3", "Graviton 4"]
ITERATIONS = 200


@dataclass
class Kernel:
    name: str
    source: str
    function: str  # a pattern for the demangled name of its largest tile
    multiplication: str
    cores: list[str]


KERNELS = [
    Kernel("F32", "product", r"multiply_tile<\S+\)0, false, float, 6, 4>", "fmla", [*CORES]),
    Kernel("8-bit", "product", r"multiply_tile<\S+\)2, true, float, 6, 4>", "sdot", [*CORES]),
    Kernel("BF16", "product", r"multiply_tile<\S+\)1, true, float, 6, 4>", "bfdot", NEWER_CORES),
    Kernel("8-bit", "product", r"multiply_matrix_tile<\S+\)2, 6, 4>", "usmmla", NEWER_CORES),
    Kernel("BF16", "product", r"multiply_matrix_tile<\S+\)1, 6, 4>", "bfmmla", NEWER_CORES),
    Kernel("8-bit blocks", "rounded_matmul", r"multiply_tile<8, true, 0l, 4>", "sdot", [*CORES]),
    Kernel("4-bit blocks", "rounded_matmul", r"multiply_tile<4, true, 0l, 4>", "sdot", [*CORES]),
]


def output_of(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def inner_loop(kernel: Kernel, build: Path, llvm: Path) -> list[str]:
    """Of the function's loops that hold no other branch, the one with the most multiplications, less its branch."""
    compiled = build / f"hal/CMakeFiles/jumar_hal.dir/cpu/matmul/{kernel.source}.cpp.o"
    listing = output_of(llvm / "llvm-objdump", "--disassemble", "--demangle", "--no-show-raw-insn", compiled)
    function = next(part for part in listing.split("\n\n") if re.search(kernel.function, part.partition("\n")[0]))
    code = {int(address, 16): line for address, line in re.findall(r"^ *(\w+): +\t(.*?) *(?://.*)?$", function, re.M)}
    branches = {address: re.search(r"0x(\w+) <", line) for address, line in code.items()}
    loops = []
    for end, branch in branches.items():
        body = range(int(branch[1], 16), end, 4) if branch else range(0)
        if body and all(address in code and not branches[address] for address in body):
            loops.append([code[address] for address in body])
    return max(loops, key=lambda loop: len(multiplications_in(loop, kernel)))


def multiplications_in(loop: list[str], kernel: Kernel) -> list[str]:
    return [line for line in loop if line.split()[0] == kernel.multiplication]


def cycles(loop: list[str], core: str, llvm: Path) -> int:
    options = ["-mtriple=aarch64", f"-mcpu={CORES[core]}", f"-iterations={ITERATIONS}"]
    report = output_of(llvm / "llvm-mca", *options, text="\n".join(loop))
    return int(report.partition("Total Cycles:")[2].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of a build for aarch64")
    parser.add_argument("--llvm", type=Path, required=True, help="the folder of llvm-mca and llvm-objdump")
    options = parser.parse_args()

    print(f"| Product | Instruction | {' | '.join(CORES)} |\n|---|---|{'---|' * len(CORES)}")
    for kernel in KERNELS:
        loop = inner_loop(kernel, options.build, options.llvm)
        shares = dict.fromkeys(CORES, "")
        for core in kernel.cores:
            peak = cycles(multiplications_in(loop, kernel), core, options.llvm)
            shares[core] = f"{peak / cycles(loop, core, options.llvm):.0%}"
        print(f"| {kernel.name} | `{kernel.multiplication}` | {' | '.join(shares.values())} |")


if __name__ == "__main__":
    main()
