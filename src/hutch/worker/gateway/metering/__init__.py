"""Parsing model calls and their token counts out of the gateway's traffic. No I/O."""
