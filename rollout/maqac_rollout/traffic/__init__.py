"""Expert data from traffic recordings, and closed-loop scores of a driver."""
