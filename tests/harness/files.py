"""Test data."""

import filecmp
import random
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20


def random_file(path: Path, size_bytes: int, seed: int = 0) -> Path:
    generator = random.Random(seed)
    with path.open("wb") as file:
        for offset in range(0, size_bytes, MIB):
            file.write(generator.randbytes(min(MIB, size_bytes - offset)))
    return path


def same_contents(first: Path, second: Path) -> bool:
    filecmp.clear_cache()
    return filecmp.cmp(first, second, shallow=False)
