"""What every service is made of: the core's shape, its tables, and what services tell each other."""
