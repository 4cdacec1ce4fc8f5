"""Reading model calls and their cost from their bytes, for the gateway and the loop. No I/O."""
