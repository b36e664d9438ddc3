"""A small product service. Each caching pattern is a file of its own."""
