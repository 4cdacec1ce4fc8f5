"""`python -m hutch.client.link HOME LOCK LISTENER`, with the descriptors that `Link.start` made."""

import logging
import socket
import sys
from pathlib import Path

from hutch.client.link.daemon import Daemon
from hutch.util.signals import reset_signals

reset_signals()
logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
Daemon(Path(sys.argv[1])).run(int(sys.argv[2]), socket.socket(fileno=int(sys.argv[3])))
