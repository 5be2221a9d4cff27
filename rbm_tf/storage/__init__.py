"""The model directory: its schema, its migrations, and the checks that protect it."""
