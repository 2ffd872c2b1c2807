"""The one owner of `config.json`: writing, reading, migrating, and running it again."""
