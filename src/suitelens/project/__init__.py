"""The user's project as `check` and the rewrites see it: files, outlines, plugins and references."""
