"""The settings that a run gets where its user gives none."""
