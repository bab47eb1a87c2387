"""`python -m support.full_disk BYTES ARGS...` is the command, on a disk where no file can grow past that size."""

import resource
import sys

from lobes.cli.main import main

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), resource.RLIM_INFINITY))
main(sys.argv[2:])
