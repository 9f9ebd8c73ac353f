"""`--suitelens-prune` and `--suitelens-shard`: running, and importing, only a part of the suite."""
