"""pytest's configuration and suitelens's own settings."""
