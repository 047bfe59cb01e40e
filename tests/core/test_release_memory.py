import platform
import subprocess
import sys

import pytest

# Each buffer that stays keeps the heap from shrinking past the freed ones below it.
CATCH_UP = """
from pathlib import Path
from consumer.worker.memory import release_memory

def resident_pages():
    return int(Path("/proc/self/statm").read_text().split()[1])

before = resident_pages()
kept = [b"x" * (100_000 + number) for number in range(1000)][99::100]
freed = resident_pages()
release_memory()
print(freed - before, resident_pages() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps freed memory")
def test_the_freed_buffers_of_a_catch_up_go_back_to_the_system():
    printed = subprocess.run([sys.executable, "-c", CATCH_UP], capture_output=True, check=True)
    freed, released = map(int, printed.stdout.split())
    assert released < freed / 10
