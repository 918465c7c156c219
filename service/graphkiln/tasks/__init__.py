"""The work of workers. The front process names tasks, so each imports its compiler as it runs."""
