"""Rows from data that was recorded outside maqac: plain arrays, and Minari's datasets."""
