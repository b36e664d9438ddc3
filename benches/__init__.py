"""The benchmarks. Each module here is a suite; `harness` runs them."""
