"""The cacheable pipeline steps, each a function from input directories to an output directory."""
