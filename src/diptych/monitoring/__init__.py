"""Distribution shift detection: outlier scores of queries, and drift tests of datasets."""
