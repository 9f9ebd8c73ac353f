"""`suitelens audit`: one observed pytest run, combined with the findings of `check`."""
