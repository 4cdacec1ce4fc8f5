"""`python -m hutch.worker STATE` returns once a worker answers at STATE/worker.sock."""

import sys
from pathlib import Path

from hutch.errors import Error
from hutch.worker.launch import launch

try:
    launch(Path(sys.argv[1]).absolute())
except Error as error:
    sys.exit(str(error))
except OSError as error:
    sys.exit(f"the worker cannot start: {error}\nSet HUTCH_HOME to a folder that you can write.")
