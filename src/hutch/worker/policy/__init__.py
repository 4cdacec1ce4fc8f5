"""What an environment may use and spend: secrets, model keys and budgets, and what it attempted.

Nothing here touches the network. `worker.gateway.host_filter` applies these to each connection.
"""
