"""Reading tables and dataset layouts into records."""
