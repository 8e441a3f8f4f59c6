"""Named quantum devices: their limits, their local emulation, and job bundles for the vendors' clients."""
