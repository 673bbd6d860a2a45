"""Read-only proxies, which traced code receives in place of the objects outside the function."""
