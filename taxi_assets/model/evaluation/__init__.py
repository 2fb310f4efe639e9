"""The parts of `backtest`: fold selection, fitting, grouping and metrics."""
