"""Has llvm-mca predict the inner loops of the full NEON tiles: `arm_loops.py KERNELS.s`.

A loop's share of peak is the cycles of its multiplying instructions alone over those of the whole. It fails if a loop
touches the stack, or is under 85% on the Neoverse N2 or V1. It takes every load to hit the first-level cache.
"""

import re
import subprocess
import sys
from pathlib import Path

CORES = ["neoverse-n1", "neoverse-n2", "neoverse-v1", "neoverse-v2", "apple-m1", "apple-m4"]
WITHOUT_MATRICES = ["neoverse-n1", "apple-m1"]
# The module of each microkernel, and its multiplying instruction.
TILES = {"floats": "fmla", "dot": "sdot", "matrices": "smmla"}
LEAST_SHARE = 0.85


def innermost_loops(function: str) -> list[list[str]]:
    """The instructions of each block that branches back to its own start."""
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?\t(?:b\.|cb|tb).*\s\1\n)", function, re.MULTILINE)
    return [re.findall(r"^\t([a-z].*)", body, re.MULTILINE) for _, body in loops]


def hottest_loop(assembly: str, module: str, multiply: str) -> list[str]:
    """The loop with the most sums, and of those the shortest, which has no weights to widen."""
    name = rf"^_\w*microkernels4neon{len(module)}{module}\S*code\S*:\n(.*?)^\.Lfunc_end"
    loops = [
        loop
        for body in re.findall(name, assembly, re.MULTILINE | re.DOTALL)
        for loop in innermost_loops(body)
    ]

    def rank(loop: list[str]) -> tuple[int, bool, float]:
        sums = [line.split()[1] for line in loop if line.startswith(multiply)]
        doubles_a_row = any(re.match(r"mov\s(v\d+)\.d\[1\], \1\.", line) for line in loop)
        return len(set(sums)), not doubles_a_row, len(sums) / len(loop)

    return max(loops, key=rank)


def cycles(instructions: list[str], core: str) -> int:
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", "-mattr=+dotprod,+i8mm", "-iterations=1000"]
    report = subprocess.run(
        command, input="\n".join(instructions), capture_output=True, text=True, check=True
    )
    return int(re.findall(r"Total Cycles: +(\d+)", report.stdout)[0])


def main() -> None:
    assembly, faults = Path(sys.argv[1]).read_text(), []
    print("| loop | registers of sums |", " | ".join(CORES), "|")
    for module, multiply in TILES.items():
        loop = hottest_loop(assembly, module, multiply)
        products = [line for line in loop if line.startswith(multiply)]
        cores = [core for core in CORES if multiply != "smmla" or core not in WITHOUT_MATRICES]
        shares = {core: cycles(products, core) / cycles(loop, core) for core in cores}
        cells = [f"{shares[core]:.0%}" if core in shares else "" for core in CORES]
        print(f"| `{multiply}` | {len({line.split()[1] for line in products})} |", " | ".join(cells), "|")
        faults += [f"{multiply} uses the stack: {line}" for line in loop if re.search(r"\b(sp|x29)\b", line)]
        if min(shares["neoverse-n2"], shares["neoverse-v1"]) < LEAST_SHARE:
            faults.append(f"{multiply} is under {LEAST_SHARE:.0%} of peak")
    sys.exit("\n".join(faults) or None)


main()
