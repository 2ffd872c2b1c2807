"""Compile a plan and drive it, on the devices and hosts at hand."""
