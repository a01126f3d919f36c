"""Finding and erasing the data of withdrawn records in every store."""
