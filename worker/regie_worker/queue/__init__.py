"""The worker's side of Redis: claiming runs, renewing their leases, and writing under them."""
