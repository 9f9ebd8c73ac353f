"""Collection in a child process: pytest, with a plugin that reports the collected items and their inputs."""
