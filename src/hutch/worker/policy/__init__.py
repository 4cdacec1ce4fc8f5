"""What an environment may use and spend: secrets, budgets, and the record of its attempts."""
