"""The NumPy parts of `Forecaster`: its inputs, training sample and intervals.

A row is a (label hour, lead, zone). Its origin is `label hour - lead + 1`, so its inputs may read
counts only at lags from `lead` to `HISTORY_HOURS`. Hours are integers: wall-clock hours since 1970.
"""
