"""What drives whole runs, and uses finished ones."""
