"""Code shared by the commands: flags, terminal output and error handling."""
