"""`suitelens check`: the rules, and the runner that applies them to a project. Importing this loads nothing."""
