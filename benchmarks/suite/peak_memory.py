"""Run a command, then print its peak resident memory in MiB on a last line.

A child's peak counts from its parent's at the fork, so the parent must be a process as small as this one.
"""

import resource
import subprocess
import sys

if __name__ == "__main__":
    subprocess.run(sys.argv[1:], check=True)
    print(f"\n{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024}")
