"""`hutch review`: a server on loopback, and the page that it serves."""
