"""The rules that a dataset must meet, and the validation report."""
