"""The only way out of an environment's network: DNS, HTTP, databases and metering."""
