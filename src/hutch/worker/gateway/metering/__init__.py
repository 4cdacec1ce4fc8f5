"""Which of the gateway's requests are model calls, and which a budget refuses. No I/O."""
