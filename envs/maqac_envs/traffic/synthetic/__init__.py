"""A roundabout and its drivers, which make recordings where there is no dataset."""
