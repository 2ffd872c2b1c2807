"""Rows from data that maqac did not record: plain arrays, and Minari's datasets."""
