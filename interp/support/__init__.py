"""What the rest builds on: files, the console, settings, limits and processes."""
