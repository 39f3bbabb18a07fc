"""Our networks as the graphs of operators that runtimes take. No torch."""
