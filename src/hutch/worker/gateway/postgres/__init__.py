"""A PostgreSQL proxy that holds the password and checks each statement."""
