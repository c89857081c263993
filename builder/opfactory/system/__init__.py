"""What the factory needs of the operating system: subprocesses, cores and memory."""
