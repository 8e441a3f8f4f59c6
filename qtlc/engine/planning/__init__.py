"""Planning: choose a lowering and an execution order for a circuit, without reading any weight or input value."""
