"""What a process needs to run other processes' work."""
