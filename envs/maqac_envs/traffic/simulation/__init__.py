"""The `traffic` env, and the routes and tables that it makes of recordings."""
