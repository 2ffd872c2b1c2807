"""The checks of `maqac doctor`."""
