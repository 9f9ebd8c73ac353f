"""The cache: values stored with their inputs. A hit must take milliseconds, so it imports no slow module."""
