"""The `Backend` interface over the native engine, the SDKs, shot sampling and devices, and `QuantumLayer`."""
