"""Time series: the regularity of their steps, the windows that are their samples, and the leakage between windows."""
