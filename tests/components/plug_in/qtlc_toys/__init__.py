"""A small plug-in package, with one component of each kind."""
