"""Cars on recorded routes: recordings, their reader, and the `traffic` env."""
