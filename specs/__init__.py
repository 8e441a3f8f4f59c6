"""The shipped specs, installed as `qtlc.specs` for `qtlc new`."""
