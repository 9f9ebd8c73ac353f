"""Test collection: from the cache, by static analysis (`static`), or in a pytest process (`runtime`)."""
